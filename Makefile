BIN := .venv/bin
TEST_WORKERS ?= 4
# Servers that scripts/install-servers took from conda-forge.
export PATH := $(PATH):/usr/sbin:$(CURDIR)/.tools/servers/bin
# The tests start hundreds of Python processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo run test lint servers chaos test-matrix bench check-deploy

demo: .venv/.has-runtime
	@scripts/install-servers postgresql redis
	@exec $(BIN)/queuescope demo

# The URL travels in the environment, where its password needs no quoting and is not echoed.
run: export QUEUESCOPE_BROKER_URL := $(or $(value BROKER),$(value QUEUESCOPE_BROKER_URL))
unexport BROKER
run: .venv/.has-runtime
	@test -n "$$QUEUESCOPE_DATABASE_URL" || scripts/install-servers postgresql
	@exec $(BIN)/queuescope up

test: .venv/.has-dev
	@$(MAKE) --no-print-directory -j2 lint servers
	$(BIN)/pytest -n $(TEST_WORKERS) --dist worksteal

chaos: servers
	$(BIN)/pytest -n $(TEST_WORKERS) --dist worksteal -m chaos

test-matrix: servers
	@TEST_WORKERS=$(TEST_WORKERS) scripts/test-matrix $(ONLY)

bench: servers
	@for name in $(or $(ONLY),ingest reads trends workflows history operations retry pages metrics doctor schedules whatif plugin footprint); do \
		$(BIN)/python -m bench.$$name || exit 1; \
	done

servers: .venv/.has-dev
	@scripts/install-servers postgresql redis rabbitmq openssl chromium nginx prometheus pgbouncer
	@scripts/install-deploy-tools

# Needs root on Linux. Its file is not named test_*, so `make test` leaves it out.
check-deploy: .venv/.has-dev
	@scripts/install-servers postgresql redis buildah debootstrap
	deploy/build-images $(CONTEXT)
	$(BIN)/pytest tests/deploy/check_images.py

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
