"""Keys that are used through a relay and a gateway: each kind, each way in, and who may."""

import hashlib
import json
import os
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from fleet import GPUSSL, ME, NEWEST, needs_grpc
from held_site import (
    KINDS,
    NO_GPU,
    NOBODY,
    certificate_at,
    expect_failure,
    is_listening,
    openssl,
    succeed,
)
from proxy import Proxy
from support import BUILD, environment, eventually, free_ports, needs_root, run

pytestmark = needs_grpc

DIGESTS = "".join(hashlib.sha256(bytes([i])).hexdigest() + "\n" for i in range(40))
NOT_ALLOWED = "is not allowed to use the key"


def sign_digests(runner, key, digests=DIGESTS):
    words = [
        "sign",
        "--key",
        key,
        "--padding",
        "pkcs1",
        "--format",
        "hex",
        "--in",
        "-",
        "--out",
        "-",
    ]
    return runner(GPUSSL, *words, stdin=digests)


def expect_signature(relay, key, reference, message, program="openssl", **variables):
    signature = message.with_suffix(".sig")
    words = ["pkeyutl", "-rawin", "-in", message, "-inkey"]
    succeed(relay.client(program, *words, reference, "-sign", "-out", signature, **variables))
    succeed(run(program, *words, key, "-verify", "-sigfile", signature, **variables))


def test_each_kind_signs_and_both_ends_say_so(fleet, folder):
    pairs = {kind: fleet.hold(kind, kind) for kind in KINDS}
    centre, gateway, relay = fleet.whole()
    (message := folder / "message").write_text("hello")
    for key, reference in pairs.values():
        expect_signature(relay, key, reference, message)

    who = [(line["key"], line["user"], line["host"], line["result"]) for line in centre.audit()]
    assert who == [(kind, ME, "web1", "done") for kind in KINDS]
    assert "uid" not in centre.audit()[0]
    assert relay.done() == [len(KINDS)] and relay.status()["held_keys"]["cpu"] == 0
    assert relay.status()["ecdsa"]["cpu_reasons"] == {"remote_cpu": 3}
    eventually(lambda: centre.host("web1")["results"]["done"] == len(KINDS))
    eventually(lambda: centre.host("web1")["round_trip_us"] > 0)

    address = f"127.0.0.1:{gateway.port}"
    assert "This is the relay web1" in relay.ask() and f"\n{address} " in relay.ask()
    assert f"The gateway on {address}" in centre.ask() and "\nweb1 " in centre.ask()
    metrics = relay.ask("--prometheus"), centre.ask("--prometheus")
    assert f'gpussl_remote_gateway_up{{gateway="{address}"}} 1\n' in metrics[0]
    assert f'gpussl_gateway_host_up{{listen="{address}",host="web1"}} 1\n' in metrics[1]
    for text in metrics if shutil.which("promtool") else ():
        succeed(run("promtool", "check", "metrics", stdin=text))


def test_check_passes_a_relay_that_has_no_gpu_unless_one_is_required(fleet):
    _, gateway, relay = fleet.whole()
    said = succeed(relay.client(GPUSSL, "check"))
    assert "note  no GPU here" in said and f"127.0.0.1:{gateway.port} answers in" in said
    assert relay.client(GPUSSL, "check", "--require-device").returncode == 1


def test_ml_dsa_needs_a_new_openssl_only_at_the_two_ends(fleet, folder):
    if not NEWEST.exists() and "CI" not in os.environ:
        pytest.skip("tests/run.sh programs fetches the newest OpenSSL 3")
    newest = {"LD_LIBRARY_PATH": NEWEST / "lib"}
    key, reference, program = folder / "pq.key", folder / "pq.ref", NEWEST / "bin/openssl"
    succeed(run(program, "genpkey", "-algorithm", "ML-DSA-87", "-out", key, **newest))
    fleet.key("add", "pq", "--in", key, "--out", reference, "--allow", f"{ME}@web1", **newest)
    _, _, relay = fleet.whole(**newest)
    expect_signature(relay, key, reference, key, program, **newest)
    assert relay.done() == [1]


def test_long_messages_go_up_to_the_limit(fleet, folder):
    key, reference = fleet.hold(kind="ed25519")
    _, _, relay = fleet.whole()
    for size in (5000, 100_000, 4 << 20):
        (message := folder / "message").write_bytes(os.urandom(size))
        expect_signature(relay, key, reference, message)
    message.write_bytes(bytes((4 << 20) + 1))
    words = ["pkeyutl", "-rawin", "-sign", "-in", message, "-inkey", reference]
    expect_failure(relay.client("openssl", *words), "may have 4 MiB at most")
    assert relay.done() == [3]


def test_the_gateways_device_serves_calls_and_payloads(fleet, folder, device):
    key, reference = fleet.hold(kind="rsa2048")
    centre, _, relay = fleet.whole(device=device)
    patient = {"GPUSSL_KEY_WAIT_MS": 60000}
    expected = succeed(run("openssl", "dgst", "-hex", "-sign", key))
    # The CPU signs while the kernels start.
    while centre.status()["held_keys"]["device"] == 0:
        assert succeed(relay.sign(reference, **patient)) == expected
    before = centre.status()["held_keys"]

    digests = "".join(DIGESTS.splitlines(keepends=True)[:3])
    remote = sign_digests(
        lambda *words, **more: relay.client(*words, **more, **patient), reference, digests
    )
    assert succeed(remote) == succeed(sign_digests(run, key, digests))
    openssl("pkeyutl", "-encrypt", "-inkey", key, "-out", folder / "secret", stdin="a secret")
    words = ["pkeyutl", "-decrypt", "-inkey", reference, "-in", folder / "secret"]
    assert succeed(relay.client("openssl", *words, **patient)) == "a secret"

    after = centre.status()["held_keys"]
    assert (after["device"], after["cpu"]) == (5, before["cpu"])
    assert relay.status()["rsa"]["device"] == 5


def test_a_payload_shares_messages(fleet):
    key, reference = fleet.hold(kind="rsa2048")
    _, _, relay = fleet.whole()
    assert succeed(sign_digests(relay.client, reference)) == succeed(sign_digests(run, key))
    assert relay.done() == [40]


def test_only_a_named_user_of_a_named_host_has_a_key(fleet):
    others = [f"{ME}@db*", f"{ME}@web", f"{ME}x@web1", f"{ME.upper()}@web1", ME]
    _, reference = fleet.hold(allow=others)
    centre, _, relay = fleet.whole()
    # Root can read the key's file here, which counts for nothing from another host.
    expect_failure(relay.sign(reference), f"{ME}@web1 {NOT_ALLOWED}")
    assert [(line["host"], line["result"]) for line in centre.audit()] == [("web1", "refused")]
    assert f"refused {ME}@web1" in centre.said()
    assert NOT_ALLOWED in relay.fleet()["last_failure"]

    fleet.key("allow", "www", f"{ME}@WEB?")
    succeed(relay.sign(reference))
    fleet.key("deny", "www", f"{ME}@WEB?")
    expect_failure(relay.sign(reference), NOT_ALLOWED)
    fleet.key("allow", "www", f"{ME}@*")
    succeed(relay.sign(reference))
    fleet.key("remove", "www")
    expect_failure(relay.sign(reference), NOT_ALLOWED)


def test_a_reference_reaches_no_other_key_of_its_name(fleet, folder):
    _, reference = fleet.hold()
    stale = shutil.copy(reference, folder / "stale.ref")
    _, _, relay = fleet.whole()
    succeed(relay.sign(stale))
    fleet.hold(options=["--replace", "--grace", 0])
    expect_failure(relay.sign(stale), NOT_ALLOWED)
    succeed(relay.sign(reference))


def test_a_key_that_may_only_sign_does_not_decrypt(fleet, folder):
    key, reference = fleet.hold(kind="rsa2048", options=["--sign-only"])
    _, _, relay = fleet.whole()
    succeed(relay.sign(reference))
    openssl("pkeyutl", "-encrypt", "-inkey", key, "-out", folder / "secret", stdin="a secret")
    words = ["pkeyutl", "-decrypt", "-inkey", reference, "-in", folder / "secret"]
    expect_failure(relay.client("openssl", *words), "may only sign")


@needs_root
def test_the_relay_names_each_user_and_the_gateway_needs_no_privilege(fleet, folder):
    _, reference = fleet.hold(allow=["nobody@web1", "54321@web1"])
    centre = fleet.centre()
    os.chown(centre.folder / "gateway.sock", NOBODY, -1)
    os.chown(fleet.authority / "gateway.pem", NOBODY, -1)
    gateway = fleet.gateway(centre, user=NOBODY)
    relay = fleet.relay(gateway, options=["--audit", folder / "relay.audit"]).await_gateways()
    for user in (NOBODY, 54321):
        succeed(relay.sign(reference, user=user))
    expect_failure(relay.sign(reference, user=54322), f"54322@web1 {NOT_ALLOWED}")
    expect_failure(relay.sign(reference), f"root@web1 {NOT_ALLOWED}")
    assert [line["user"] for line in centre.audit()] == ["nobody", "54321", "54322", "root"]
    lines = map(json.loads, (folder / "relay.audit").read_text().splitlines())
    assert [(line["uid"], line["program"]) for line in lines] == [
        (NOBODY, "openssl"),
        (54321, "openssl"),
    ]


def test_each_socket_serves_only_its_own_kind_of_client(fleet):
    _, reference = fleet.hold(allow=[f"{ME}@web1", ME])
    centre = fleet.centre()
    door = centre.folder / "gateway.sock"
    assert stat.S_IMODE(door.stat().st_mode) == 0o600
    assert f"@{door}" not in Path("/proc/net/unix").read_text()
    words = ["openssl", "dgst", "-sign", reference]
    expect_failure(centre.client(*words, GPUSSL_SOCKET=door), "may not open")

    relay = fleet.relay(fleet.gateway(centre, socket_name="gpussl.sock"))
    relay.await_problem("check that it is a --gateway-socket")
    expect_failure(relay.sign(reference, GPUSSL_KEY_WAIT_MS=1), "--gateway-socket")
    assert centre.status()["held_keys"]["cpu"] == 0


def test_only_relays_and_gateways_load_grpc_and_none_loads_the_provider(fleet):
    with_provider = {"OPENSSL_CONF": BUILD / "openssl.cnf"}
    centre = fleet.centre()
    gateway = fleet.gateway(centre, **with_provider)
    relay = fleet.relay(gateway, **with_provider).await_gateways()
    for file in (GPUSSL, BUILD / "gpussl.so", BUILD / "libgpussl.so"):
        assert "grpc" not in subprocess.check_output(["ldd", file], env=environment(), text=True)
    for service in (centre, gateway, relay) if os.geteuid() == 0 else ():
        maps = Path(f"/proc/{service.process.pid}/maps").read_text()
        assert ("libgrpc" in maps) == (service is not centre) and "/gpussl.so" not in maps


def test_a_command_without_its_module_says_what_to_install(fleet, folder):
    alone = shutil.copy(GPUSSL, folder / "gpussl")
    words = ["--socket", folder / "socket", "--identity", fleet.invite("web1")]
    result = run(alone, "serve", "--remote", "127.0.0.1:1", *words)
    expect_failure(result, "install the package gpussl-fleet", 1)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("serve --remote 127.0.0.1:1", "--remote and --identity go together"),
        ("serve --remote gpu1 --identity x", "give HOST:PORT, such as 127.0.0.1:9837"),
        ("serve --remote 127.0.0.1:1 :2 --identity x", "give a gateway's HOST:PORT"),
        ("serve --gateway-socket 127.0.0.1:1", "no network address"),
        (
            "serve --gateway-socket ./s --gateway-group 7 --group 7",
            "must not be the clients' group",
        ),
        ("gateway --listen 127.0.0.1:0 --socket ./s", "give --listen, --identity and --socket"),
        ("fleet init somewhere", "give --name"),
        ("fleet init somewhere --name a,DNS:b", "is no host's name"),
        ("fleet invite somewhere web* --out x", "a host's name has"),
    ],
)
def test_wrong_options_are_refused(words, cause, folder, monkeypatch):
    monkeypatch.chdir(folder)
    expect_failure(run(GPUSSL, *words.split(), GPUSSL_SOCKET=folder / "socket"), cause, 2)
    assert not list(folder.iterdir())


def test_the_example_runs_a_whole_fleet(folder):
    if not shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin"):
        pytest.skip("nginx is not installed")
    proxy = Proxy("nginx", folder, NO_GPU, example="fleet")
    ports = free_ports(2)
    proxy.variables |= {"GATEWAY_PORTS": " ".join(map(str, ports)), "GPUSSL_OFFLOAD": "auto"}
    try:
        proxy.start()
        assert certificate_at(proxy.port)
    finally:
        proxy.stop()
    assert json.loads((folder / "gpu-host/audit.jsonl").read_text())["host"] == "web1"
    assert run("openssl", "pkey", "-in", folder / "certs/localhost.pem").returncode != 0
    assert not any(map(is_listening, ports))
