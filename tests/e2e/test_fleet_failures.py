"""Real servers behind a relay, while gateways, daemons and devices fail. No handshake may."""

import contextlib
import os
import shutil
import signal
import socket
import ssl
import time

import pytest
from fleet import ME, Cable, needs_grpc
from held_site import certificate_at, expect_failure, succeed
from proxy import Proxy
from support import BUILD, eventually, needs_root

pytestmark = [needs_grpc, needs_root]

USERS = ("nobody@web1", f"{ME}@web1")


@contextlib.contextmanager
def serving(kind, relay, reference, **variables):
    """Yields a proxy whose second port has the reference."""
    if not shutil.which(kind.split("-")[0], path=os.environ["PATH"] + ":/usr/sbin"):
        pytest.skip(f"{kind} is not installed")
    proxy = Proxy(kind, relay.folder, "emulator")
    proxy.variables |= {"GPUSSL_OFFLOAD": "auto", "WORKERS": 2} | variables
    address = f"127.0.0.1:{proxy.second_port}"
    files = f"ssl_certificate {reference}; ssl_certificate_key {reference};"
    proxy.add_configuration(
        nginx=f"server {{ listen {address} ssl; {files} return 200 hello; }}",
        haproxy=f"frontend held\n bind {address} ssl crt {reference}\n http-request return",
    )
    try:
        proxy.start()
        yield proxy
    finally:
        proxy.stop()


def under_load(proxy):
    return proxy.load(protocols=("tls13", "tls13"), port=proxy.second_port)


def expect_progress(count, more=5):
    before = count()
    eventually(lambda: count() >= before + more, 60)


def busiest(relay):
    before = relay.done()
    expect_progress(lambda: sum(relay.done()))
    growth = [now - then for now, then in zip(relay.done(), before, strict=True)]
    return growth.index(max(growth))


@pytest.mark.parametrize("kind", ["nginx", "haproxy-async"])
def test_either_of_two_gateways_may_fail(fleet, kind):
    _, reference = fleet.hold(allow=USERS)
    centres = [fleet.centre(name) for name in ("one", "two")]
    gateways = [fleet.gateway(centre) for centre in centres]
    with Cable(gateways[0]) as first, Cable(gateways[1]) as second:
        cables = [first, second]
        relay = fleet.relay(*cables).await_gateways()

        def cut(which, is_cut):
            cables[which].is_cut = is_cut

        # Each is what harms one side, and what mends it.
        troubles = [
            (
                lambda i: gateways[i].send(signal.SIGSTOP),
                lambda i: gateways[i].send(signal.SIGCONT),
            ),
            (lambda i: cut(i, True), lambda i: cut(i, False)),
            (lambda i: centres[i].send(signal.SIGSTOP), lambda i: centres[i].send(signal.SIGCONT)),
            (lambda i: gateways[i].end(), lambda i: gateways[i].start()),
            (lambda i: gateways[i].end(signal.SIGTERM), lambda i: gateways[i].start()),
        ]
        # A call that stalls for a second fails its handshake.
        with serving(kind, relay, reference, GPUSSL_KEY_WAIT_MS=1000) as proxy, under_load(proxy):
            for harm, mend in troubles:
                victim = busiest(relay)
                harm(victim)
                expect_progress(lambda other=1 - victim: relay.done()[other], 20)
                mend(victim)
                relay.await_gateways()


@pytest.mark.parametrize("kind", ["nginx", "haproxy-async"])
def test_each_process_on_the_way_may_restart(fleet, kind):
    _, reference = fleet.hold(allow=USERS)
    centre, gateway, relay = fleet.whole()
    with serving(kind, relay, reference, GPUSSL_KEY_WAIT_MS=30000) as proxy, under_load(proxy):
        for service in (centre, relay, gateway):
            for ending in (signal.SIGTERM, signal.SIGKILL):
                expect_progress(lambda: relay.done()[0])
                assert service.end(ending) == (0 if ending == signal.SIGTERM else -ending)
                time.sleep(0.1)  # Handshakes begin while it is away.
                service.start()
        expect_progress(lambda: relay.done()[0])


def test_the_gateways_device_may_fail(fleet, folder):
    _, reference = fleet.hold(kind="rsa2048", allow=USERS)
    faulty = {"program": BUILD / "tests/faulty_daemon", "LOSE_DEVICE": folder / "lost"}
    centre, _, relay = fleet.whole(device="emulator", audit=False, **faulty)
    with serving("nginx", relay, reference, GPUSSL_KEY_WAIT_MS=30000) as proxy, under_load(proxy):
        expect_progress(lambda: centre.status()["held_keys"]["device"], 2)
        (folder / "lost").touch()
        eventually(lambda: centre.status()["devices"][0]["state"] != "ready")
        expect_progress(lambda: relay.status()["rsa"]["cpu_reasons"].get("remote_cpu", 0))


def test_a_job_pauses_and_a_withdrawn_key_stops_at_once(fleet):
    _, reference = fleet.hold(allow=USERS)
    _, gateway, relay = fleet.whole()
    with serving("haproxy-async", relay, reference, WORKERS=1, GPUSSL_KEY_WAIT_MS=60000) as proxy:
        assert certificate_at(proxy.second_port)
        gateway.send(signal.SIGSTOP)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        raw = socket.create_connection(("127.0.0.1", proxy.second_port), timeout=0.2)
        with context.wrap_socket(raw, do_handshake_on_connect=False) as waiting:
            with pytest.raises(TimeoutError):
                waiting.do_handshake()
            # The one thread serves its other site meanwhile.
            assert "back end" in proxy.fetch()
            gateway.send(signal.SIGCONT)
            waiting.settimeout(60)
            waiting.do_handshake()
        fleet.key("deny", "www", *USERS)
        assert certificate_at(proxy.second_port) is None


def test_with_no_gateway_a_call_fails_with_the_cause_and_later_ones_at_once(fleet):
    _, reference = fleet.hold()
    centre, gateway, relay = fleet.whole()
    gateway.send(signal.SIGSTOP)
    expect_failure(relay.sign(reference, GPUSSL_KEY_WAIT_MS=500), "it has stopped answering")
    gateway.send(signal.SIGCONT)
    succeed(relay.await_gateways().sign(reference))
    # Whatever was answered late has gone to nobody.
    assert relay.fleet()["results"]["done"] == 1

    centre.end()
    relay.await_problem("is not running")
    gateway.end()
    relay.await_problem("Connection refused")
    before = relay.fleet()["results"]
    expect_failure(relay.sign(reference, GPUSSL_KEY_WAIT_MS=1), "no gateway is serving")
    assert relay.fleet()["results"] == before | {"unavailable": before["unavailable"] + 1}


def test_a_key_that_only_one_gateway_has_is_found(fleet, folder):
    _, reference = fleet.hold()
    empty = fleet.gateway(fleet.centre("empty", keys=folder / "none"))
    relay = fleet.relay(empty, fleet.gateway(fleet.centre())).await_gateways()
    for _ in range(3):
        succeed(relay.sign(reference))
    assert relay.done() == [0, 3]


def test_a_running_server_uses_a_key_that_its_relay_gets_later(fleet, folder):
    key, reference = fleet.hold(allow=USERS)
    own = folder / "own"
    gateway = fleet.gateway(fleet.centre())
    relay = fleet.relay(gateway, options=["--keys", own]).await_gateways()
    with serving("nginx", relay, reference, WORKERS=1, GPUSSL_KEY_WAIT_MS=500) as proxy:
        assert certificate_at(proxy.second_port)
        gateway.end()
        fleet.key(
            "add", "www", "--in", key, "--out", folder / "same.ref", "--allow", "nobody", keys=own
        )
        eventually(lambda: certificate_at(proxy.second_port))
    assert relay.status()["held_keys"]["cpu"] == 1


def test_a_relay_that_holds_the_key_tries_both_sides_and_outlives_every_gateway(fleet, folder):
    key, reference = fleet.hold(allow=USERS)
    own = folder / "own"
    fleet.key(
        "add", "www", "--in", key, "--out", folder / "same.ref", "--allow", "nobody", keys=own
    )
    gateway = fleet.gateway(fleet.centre())
    relay = fleet.relay(gateway, options=["--keys", own]).await_gateways()
    with serving("nginx", relay, reference) as proxy:
        with under_load(proxy):
            expect_progress(lambda: relay.done()[0], 2)
            for harm in (signal.SIGSTOP, signal.SIGKILL):
                gateway.send(harm)
                expect_progress(lambda: relay.status()["held_keys"]["cpu"], 20)
        gateway.start()
        relay.await_gateways()
        # This host's own terms hold for both sides.
        fleet.key("deny", "www", "nobody", keys=own)
        assert not any(certificate_at(proxy.second_port) for _ in range(4))
