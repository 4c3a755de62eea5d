"""How the links verify a server, sign in and follow a failover."""

import asyncio
import ssl
import subprocess

import pytest
import redis

from queuescope.shared.base.errors import InvalidInput
from queuescope.shared.base.settings import Settings
from queuescope.shared.brokers import open_broker
from queuescope.shared.brokers.redis import link
from tests.support.ports import free_port
from tests.support.queues import wait_for_queue
from tests.support.rabbit import PASSWORD, USER, RabbitServer
from tests.support.redis import RedisServer
from tests.support.waiting import wait_until


async def error_of(broker_url, **settings):
    async with open_broker(Settings(broker_url=broker_url, **settings)) as broker:
        health = await broker.health()
    return None if health.reachable else health.error


def certificate_for(folder, name):
    """Its own authority, and valid for that host name alone."""
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    names = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}"]
    subprocess.run(
        [*command.split(), *names, "-out", certificate, "-keyout", key], check=True, capture_output=True
    )
    return str(certificate), str(key)


async def assert_verifies(url, certificate):
    """`url` names 127.0.0.1, and the certificate is for localhost."""
    untrusted = await error_of(url)
    assert "self-signed" in untrusted and "ssl_cert_reqs=none" in untrusted
    assert "self-signed" in await error_of(url.replace("s://", "://"), broker_use_ssl=True)
    misnamed = await error_of(f"{url}?ssl_ca_certs={certificate}")
    assert "mismatch" in misnamed and "ssl_check_hostname=false" in misnamed
    assert await error_of(f"{url.replace('127.0.0.1', 'localhost')}?ssl_ca_certs={certificate}") is None
    assert await error_of(f"{url}?ssl_check_hostname=False", broker_use_ssl={"ca_certs": certificate}) is None
    assert await error_of(f"{url}?ssl_cert_reqs=none") is None
    assert await error_of(url, broker_use_ssl={"cert_reqs": ssl.CERT_NONE}) is None


@pytest.mark.redis
async def test_redis_and_its_sentinels_are_verified(start_process, tmp_path, monkeypatch):
    # On a busy machine, loading the system's certificates can outlast a probe.
    monkeypatch.setattr(link, "_PROBE_SECONDS", 10)
    certificate, key = certificate_for(tmp_path, "localhost")
    port, sentinel_port = free_port(), free_port()
    tls = [f"tls-cert-file {certificate}", f"tls-key-file {key}", f"tls-ca-cert-file {certificate}"]
    tls.append("tls-auth-clients no")
    await start_process(RedisServer(config=[f"tls-port {port}", *tls]))
    await assert_verifies(f"rediss://127.0.0.1:{port}/0", certificate)

    watching = [
        f"tls-port {sentinel_port}",
        "tls-replication yes",
        f"sentinel monitor main 127.0.0.1 {port} 1",
    ]
    await start_process(RedisServer(config=[*tls, *watching], sentinel=True))
    trusting = {"ssl_ca_certs": certificate}
    any_name = trusting | {"ssl_check_hostname": False}

    def through(sentinels, master):
        options = {"master_name": "main", "sentinel_kwargs": {"ssl": True} | sentinels}
        url = f"sentinel://127.0.0.1:{sentinel_port}"
        return error_of(url, broker_transport_options=options, broker_use_ssl=master)

    assert "sentinel_kwargs" in await through({}, any_name)
    assert "mismatch" in await through(trusting, any_name)
    assert "self-signed" in await through(any_name, True)
    assert "mismatch" in await through(any_name, trusting)
    assert await through({"ssl_cert_reqs": 0}, any_name) is None


@pytest.mark.rabbitmq
@pytest.mark.chaos
async def test_rabbitmq_is_verified_and_takes_a_certificate_as_login(start_process, tmp_path):
    certificate, key = certificate_for(tmp_path, "localhost")
    own_certificate, own_key = certificate_for(tmp_path, USER)
    port = free_port()
    tls = {"certfile": certificate, "keyfile": key, "cacertfile": own_certificate, "verify": "verify_peer"}
    config = [f"ssl_options.{name} = {value}" for name, value in tls.items()]
    config += [f"listeners.ssl.1 = 127.0.0.1:{port}", "ssl_options.fail_if_no_peer_cert = false"]
    config += [
        "auth_mechanisms.1 = PLAIN",
        "auth_mechanisms.2 = EXTERNAL",
        "ssl_cert_login_from = common_name",
    ]
    server = RabbitServer(config)
    (server.folder / "plugins").write_text("[rabbitmq_management,rabbitmq_auth_mechanism_ssl].")
    await start_process(server)
    await assert_verifies(f"amqps://{USER}:{PASSWORD}@127.0.0.1:{port}//", certificate)

    # Erlang takes no client certificate that is its own authority.
    signed = tmp_path / "signed.crt"
    command = [
        "openssl",
        "req",
        "-x509",
        "-key",
        key,
        "-CA",
        own_certificate,
        "-CAkey",
        own_key,
        "-out",
        signed,
    ]
    leaf = ["-subj", f"/O=client/CN={USER}", "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run([*command, *leaf], check=True, capture_output=True)
    url = f"amqps://127.0.0.1:{port}//"
    mine = {"ca_certs": certificate, "server_hostname": "localhost", "certfile": str(signed), "keyfile": key}
    assert "refused" in await error_of(url, broker_use_ssl=mine)
    assert await error_of(f"{url}?login_method=EXTERNAL", broker_use_ssl=mine) is None
    assert await error_of(url, broker_use_ssl=mine, broker_login_method="external") is None
    assert await error_of(url, broker_use_ssl=mine, broker_user=USER, broker_password=PASSWORD) is None


class Provider(redis.CredentialProvider):
    def get_credentials(self):
        return "default", "from-elsewhere"


async def test_credentials_from_outside_the_url(start_process):
    url = f"redis://127.0.0.1:{(await start_process(RedisServer('from-elsewhere'))).port}/1"
    assert await error_of(url)
    assert await error_of(url, broker_password="from-elsewhere") is None
    assert await error_of(f"{url}?credential_provider={__name__}.Provider") is None
    for name, cause in (("no.such.Provider", "Cannot load"), ("decimal.Decimal", "is not a redis")):
        with pytest.raises(InvalidInput, match=cause):
            await error_of(f"{url}?credential_provider={name}")


@pytest.mark.parametrize("form", ["one address", "one address and a bus", "a list"])
@pytest.mark.redis
async def test_a_failover_without_sentinel(form, start_process, stack, producer, tcp_proxy, monkeypatch):
    monkeypatch.setattr(link, "_ROLE_CHECK_SECONDS", 0.5)
    old, new, bus = await asyncio.gather(*(start_process(RedisServer()) for _ in range(3)))
    proxy = tcp_proxy(old.url)
    url = f"{old.url};{new.url}" if form == "a list" else proxy.url
    api = await stack(url, ("ingest", "api"), bus_url=bus.url if "bus" in form else None)
    await wait_for_queue(api, "celery", depth=0)

    # It follows a master that never answers, so its subscribers hear nothing more.
    old.client().replicaof("127.0.0.1", free_port())
    if form != "a list":

        async def admitted():
            assert "read-only replica" in ((await api.get("/api/broker/health"))["error"] or "")
            assert "\nqueuescope_broker_up 0" in await api.get("/metrics")
            return not any(each["subscribed"] for each in (await api.get("/api/ingest"))["replicas"])

        await wait_until(admitted, interval=0.2)
        proxy._target = ("127.0.0.1", new.port)

    app = producer(new.url)

    async def hears_again():
        app.send_task("tasks.add", (1, 2), task_id="probe", queue="probes")
        return await api.get("/api/tasks/probe")

    await wait_until(hears_again, interval=0.2)
    task = app.send_task("tasks.add", (1, 2))
    await wait_until(lambda: api.get(f"/api/tasks/{task.id}"))
    await wait_for_queue(api, "celery", depth=1)
    assert old.client().pubsub_numpat() == 0
