# Queuescope with its own PostgreSQL. Settings go in a file `.env` beside this one; see docs/deployment.md.
name: queuescope

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-build: &build
  context: ..
  dockerfile: deploy/Dockerfile
  args: [BASE_IMAGE]

x-environment: &environment
  QUEUESCOPE_BROKER_URL: ${QUEUESCOPE_BROKER_URL:?set it to your Celery broker's URL}
  QUEUESCOPE_DATABASE_URL: postgresql://queuescope@postgres/queuescope
  # Outside the URL, a password needs no percent-encoding.
  PGPASSWORD: &database-password ${POSTGRES_PASSWORD:?set it to a long random value}
  QUEUESCOPE_HOST: 0.0.0.0

x-service: &service
  <<: *confined
  restart: unless-stopped
  stop_grace_period: 30s
  env_file: [{path: .env, required: false}]
  extra_hosts: ["host.docker.internal:host-gateway"]
  depends_on:
    postgres: {condition: service_healthy}
  logging:
    driver: local

services:
  ingest:
    <<: *service
    build: {<<: *build, target: ingest}
    environment: {<<: *environment, QUEUESCOPE_PORT: "8556"}
    # One replica stays subscribed while another restarts.
    deploy: {replicas: 2}

  sampler:
    <<: *service
    build: {<<: *build, target: sampler}
    environment: {<<: *environment, QUEUESCOPE_PORT: "8557"}

  api:
    <<: *service
    build: {<<: *build, target: api}
    environment: {<<: *environment, QUEUESCOPE_PORT: "8555"}
    ports: ["${PUBLISH:-127.0.0.1:8555}:8555"]

  postgres:
    image: postgres:17
    restart: unless-stopped
    stop_grace_period: 1m
    shm_size: 256mb
    environment:
      POSTGRES_USER: queuescope
      POSTGRES_PASSWORD: *database-password
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that the image runs while it initialises listens on its socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=queuescope]
      interval: 2s
      retries: 60

  demo-broker:
    <<: *confined
    profiles: [demo]
    image: redis:7
    user: redis
    command: [redis-server, --save, ""]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s

  # Never given QUEUESCOPE_BROKER_URL, so that demo tasks cannot reach a real broker.
  demo-workers:
    <<: *confined
    profiles: [demo]
    build: {<<: *build, target: demo}
    command: [&demo-broker-url "redis://demo-broker:6379/0"]
    environment:
      CELERY_BROKER_URL: *demo-broker-url
    tmpfs: [/tmp]
    depends_on:
      demo-broker: {condition: service_healthy}

volumes:
  postgres:
