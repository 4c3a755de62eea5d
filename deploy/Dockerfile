# Targets: ingest, sampler, api and demo. From the root of the checkout:
#   docker build --file deploy/Dockerfile --target api --tag queuescope-api .

# Any Debian or Ubuntu whose python3 is 3.11 or later.
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE} AS system
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates python3 tini \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 queuescope \
    && useradd --uid 10001 --gid 10001 --home-dir /nonexistent --shell /usr/sbin/nologin queuescope

FROM system AS build
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3-pip python3-venv \
    && python3 -m venv --without-pip /opt/queuescope
COPY . /source
# ".[sqs]" adds Amazon SQS.
ARG PACKAGE=.
WORKDIR /source
# Both secrets are optional, and are for a private package index.
RUN --mount=type=secret,id=pip-conf,target=/etc/pip.conf --mount=type=secret,id=pip-ca \
    python3 -m pip --python /opt/queuescope/bin/python install --no-cache-dir --constraint constraints.txt "${PACKAGE}"

FROM system AS service
COPY --from=build /opt/queuescope /opt/queuescope
COPY --chmod=644 deploy/healthcheck.py /opt/healthcheck.py
ENV PATH=/opt/queuescope/bin:/usr/bin:/bin PYTHONUNBUFFERED=1 QUEUESCOPE_HOST=0.0.0.0
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-I", "-S", "/opt/healthcheck.py"]
ENTRYPOINT ["tini", "--", "queuescope"]

FROM service AS demo
HEALTHCHECK NONE
ENTRYPOINT ["tini", "--", "python", "-m", "queuescope.cli.demo.workload"]

FROM service AS ingest
ENV QUEUESCOPE_PORT=8556
EXPOSE 8556
CMD ["ingest"]

FROM service AS sampler
ENV QUEUESCOPE_PORT=8557
EXPOSE 8557
CMD ["sampler"]

FROM service AS api
ENV QUEUESCOPE_PORT=8555
EXPOSE 8555
CMD ["api"]
