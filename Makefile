BIN := .venv/bin
TEST_WORKERS ?= 4
# Servers that scripts/install-servers took from conda-forge.
export PATH := $(PATH):/usr/sbin:$(CURDIR)/.tools/servers/bin

.PHONY: demo run test lint

demo: .venv/.has-runtime
	@scripts/install-servers postgresql redis
	@exec $(BIN)/queuescope demo

# The URL travels in the environment, where its password needs no quoting and is not echoed.
run: export QUEUESCOPE_BROKER_URL := $(or $(value BROKER),$(value QUEUESCOPE_BROKER_URL))
unexport BROKER
run: .venv/.has-runtime
	@test -n "$$QUEUESCOPE_DATABASE_URL" || scripts/install-servers postgresql
	@exec $(BIN)/queuescope up

test: lint
	@scripts/install-servers postgresql redis rabbitmq openssl chromium nginx prometheus
	$(BIN)/pytest -n $(TEST_WORKERS) --dist worksteal

lint: .venv/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.has-runtime: pyproject.toml constraints.txt
	@scripts/install-python .
	@touch $@

.venv/.has-dev: pyproject.toml constraints.txt
	@scripts/install-python '.[dev]'
	@touch $@ .venv/.has-runtime
