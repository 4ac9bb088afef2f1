"""The gateway as its .proto describes it: the example client, the limits, and bad input."""

import contextlib
import os
import queue
import random
import signal
import socket
import ssl
import subprocess
import sys
import time
from collections import Counter

import pytest
from fleet import ME, needs_grpc
from held_site import expect_failure, fingerprint_of, openssl, succeed
from support import ROOT, environment, eventually, run

if "CI" not in os.environ:
    pytest.importorskip("cryptography")
    pytest.importorskip("grpc_tools")
sys.path.append(str(ROOT / "examples/fleet"))

import grpc
from client import credentials, messages

pytestmark = needs_grpc

CLIENT = ROOT / "examples/fleet/client.py"
METHOD = "/gpussl.fleet.v1.Gateway/Operate"
Answer, Request, Code = messages.Answer, messages.Request, grpc.StatusCode


def channel_to(gateway, identity):
    own = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    return grpc.secure_channel(f"127.0.0.1:{gateway.port}", credentials(identity), own)


class Stream:
    """It sends whatever bytes it is given."""

    def __init__(self, channel, method=METHOD):
        self.outbox = queue.SimpleQueue()
        call = channel.stream_stream(method, response_deserializer=messages.Answers.FromString)
        self.call = call(iter(self.outbox.get, None), timeout=120)
        self.answers = (answer for reply in self.call for answer in reply.answers)

    def send(self, keys, requests):
        self.outbox.put(messages.Requests(keys=keys, requests=requests).SerializeToString())

    def take(self, count):
        return [next(self.answers) for _ in range(count)]

    def ping(self):
        """Returns once the gateway has read all that was sent, and drops the answers so far."""
        self.outbox.put(messages.Requests(ping=True).SerializeToString())
        return next(reply for reply in self.call if reply.pong)

    def ending(self):
        self.outbox.put(None)
        with contextlib.suppress(grpc.RpcError):
            list(self.call)
        return self.call.code(), self.call.details()

    def cancel(self):
        self.call.cancel()
        self.outbox.put(None)


def use_of(key, name="www", user=ME):
    return messages.KeyUse(user=user, name=name, fingerprint=bytes.fromhex(fingerprint_of(key)))


def digests(count, **more):
    return [Request(id=i, input=bytes(32), **more) for i in range(count)]


def test_the_example_client_lists_and_signs(fleet, folder):
    keys = {kind: fleet.hold(kind, kind)[0] for kind in ("ed25519", "p384", "rsa2048")}
    fleet.hold("hidden", allow=[f"{ME}@db1"])
    _, gateway, _ = fleet.whole()
    command = [sys.executable, CLIENT, f"127.0.0.1:{gateway.port}", folder / "web1.pem", ME]
    listed = succeed(run(*command))
    assert listed == "".join(f"{name} {fingerprint_of(key)}\n" for name, key in keys.items())
    (message := folder / "message").write_text("hello")
    for name, key in keys.items():
        signature = subprocess.check_output([*command, name], input=b"hello", env=environment())
        (folder / "signature").write_bytes(signature)
        words = ["-inkey", key, "-in", message, "-sigfile", folder / "signature"]
        openssl("pkeyutl", "-verify", "-rawin", *words)
    expect_failure(run(*command, "hidden"), "may use no key named hidden")


def test_what_is_not_mutual_tls_gets_nothing_and_harms_nobody(fleet):
    _, reference = fleet.hold()
    centre, gateway, relay = fleet.whole()
    preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
    anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anonymous.check_hostname, anonymous.verify_mode = False, ssl.CERT_NONE
    anonymous.set_alpn_protocols(["h2"])
    for text, tls in (
        (preface, None),
        (random.Random(1).randbytes(9000), None),
        (preface, anonymous),
    ):
        with (
            socket.create_connection(("127.0.0.1", gateway.port), timeout=60) as raw,
            contextlib.suppress(ssl.SSLError, ConnectionError),
            tls.wrap_socket(raw) if tls else raw as line,
        ):
            line.sendall(text)
            assert line.recv(1) in (b"", b"\x15")  # At most, an alert of TLS.
    succeed(relay.sign(reference))
    assert list(eventually(centre.hosts)) == ["web1"]


def test_a_bad_message_ends_its_own_stream_with_the_cause(fleet):
    key, reference = fleet.hold()
    _, gateway, relay = fleet.whole()
    identity, use = fleet.invite("web2"), use_of(key)
    invalid = [
        b"\xff" * 20,
        b"\x12\x00" * 2_000_000,  # Empty requests, which would take 100 MB once parsed.
        messages.Requests(keys=[use], requests=digests(4097)).SerializeToString(),
        messages.Requests(keys=[use], requests=digests(1, key=1)).SerializeToString(),
    ]
    cases = [(METHOD, each, Code.INVALID_ARGUMENT, "is not valid") for each in invalid] + [
        (METHOD, bytes(5 << 20), Code.RESOURCE_EXHAUSTED, "larger than max"),
        ("/gpussl.fleet.v2.Gateway/Operate", b"", Code.UNIMPLEMENTED, f"serves only {METHOD}"),
    ]
    for method, message, code, cause in cases:
        with channel_to(gateway, identity) as channel:
            stream = Stream(channel, method)
            stream.outbox.put(message)
            ending = stream.ending()
        assert ending[0] == code and cause in ending[1], ending
    succeed(relay.sign(reference))
    assert relay.said().count("is serving") == 1


def test_no_name_of_a_user_passes_for_another_host(fleet):
    key, _ = fleet.hold(allow=[f"{ME}@web*"])
    centre, gateway, _ = fleet.whole()
    # If the whole name were cut to some length, what is left of these would match.
    users = [f"{ME}@web1", f"{ME}@web1\0", f"{ME}@web*", f"{ME}@web1/"]
    users += [f"{ME}@web".ljust(size, "1") for size in (255, 256, 507, 511, 512, 4000)]
    with channel_to(gateway, fleet.invite("db1")) as channel:
        stream = Stream(channel)
        requests = [Request(id=i, key=i, input=bytes(32)) for i in range(len(users))]
        stream.send([use_of(key, user=user) for user in users], requests)
        results = {answer.result for answer in stream.take(len(users))}
        stream.cancel()
    assert results == {Answer.REFUSED, Answer.BAD_INPUT}
    assert {(line["host"], line["result"]) for line in centre.audit()} == {("db1", "refused")}


def test_each_request_gets_one_answer_whatever_its_fields_hold(fleet):
    uses = [use_of(fleet.hold(kind, kind)[0], kind) for kind in ("rsa2048", "p256", "ed25519")]
    centre, gateway, _ = fleet.whole()
    choose = random.Random(23).choice
    uses.append(messages.KeyUse(user=ME, name="p256", fingerprint=bytes(32)))
    for name in ("", "p256", "../keys/p256", "p256\0", "\x1b[2J", "x" * 5000):
        for user in ("", ME, "\n", "é"):
            fingerprint = choose([b"", bytes(31), bytes(32), uses[1].fingerprint])
            uses.append(messages.KeyUse(user=user, name=name, fingerprint=fingerprint))
    requests = [
        Request(
            id=i,
            key=choose([0, 1, 2, 3, choose(range(len(uses)))]),
            operation=choose([0] * 20 + [1] * 5 + [2, 3, -1]),
            variant=choose([0, 0, 0, 1, 2, 3, 672, 257, 65281, 2**32 - 1]),
            input=choose([b"\0", b"\xff"]) * choose([0, 1, 32, 64, 129, 255, 256, 257, 20000]),
            patience_ms=2**32 - 1,
        )
        for i in range(600)
    ]
    with channel_to(gateway, fleet.invite("web2")) as channel:
        stream = Stream(channel)
        stream.send(uses, requests)
        stream.outbox.put(None)
        answers = list(stream.answers)
    assert sorted(answer.id for answer in answers) == list(range(600))
    assert all(bool(answer.cause) == (answer.result != Answer.DONE) for answer in answers)
    results = Counter(answer.result for answer in answers)
    assert set(results) - {Answer.BUSY} == {Answer.DONE, Answer.BAD_INPUT, Answer.REFUSED}
    assert centre.status()["refused"]["protocol_error"] == 0
    assert "\x1b" not in centre.said() + gateway.said() + centre.ask()


def test_a_flood_is_refused_at_once_and_another_host_goes_ahead_of_it(fleet):
    key, _ = fleet.hold()
    centre = fleet.centre()
    gateway = fleet.gateway(centre, options=["--threads", 1], GPUSSL_KEY_WAIT_MS=60000)
    use = use_of(key)
    with (
        channel_to(gateway, fleet.invite("web1")) as first,
        channel_to(gateway, fleet.invite("web2")) as second,
    ):
        flood, other = Stream(first), Stream(second)
        eventually(lambda: not other.ping().problem)
        centre.send(signal.SIGSTOP)
        for _ in range(4):
            flood.send([use], digests(4096, patience_ms=60000))
        flood.send([use], digests(5))
        assert {answer.result for answer in flood.take(5)} == {Answer.BUSY}

        # The workers have the flood's first requests, so these wait in the queue.
        other.send(
            [use], [*digests(1, patience_ms=1), Request(id=1, input=b"2", patience_ms=60000)]
        )
        other.ping()
        time.sleep(0.002)
        centre.send(signal.SIGCONT)
        results = {answer.id: answer.result for answer in other.take(2)}
        for stream in (flood, other):
            stream.cancel()
    assert results == {0: Answer.LATE, 1: Answer.DONE}
    eventually(lambda: centre.host("web1")["in_flight"] == 0)
    assert [line["host"] for line in centre.audit()].index("web2") < 8000


def test_a_host_has_256_streams_at_most(fleet):
    _, reference = fleet.hold()
    _, gateway, relay = fleet.whole()
    identity = fleet.invite("web2")
    with contextlib.ExitStack() as stack:
        for _ in range(16):
            channel = stack.enter_context(channel_to(gateway, identity))
            for _ in range(16):
                stream = Stream(channel)
                stack.callback(stream.cancel)
                stream.ping()
        code, cause = Stream(stack.enter_context(channel_to(gateway, identity))).ending()
        assert code == Code.RESOURCE_EXHAUSTED and "it has 256 streams already" in cause
        succeed(relay.sign(reference))


def test_strangers_cannot_fill_a_gateway_and_their_rate_is_limited(fleet):
    _, reference = fleet.hold()
    centre = fleet.centre()
    gateway = fleet.gateway(centre, prefix=["prlimit", "--nofile=300"])
    early = fleet.relay(gateway).await_gateways()

    def stranger():
        return socket.create_connection(("127.0.0.1", gateway.port), 60, ("127.0.0.2", 0))

    with contextlib.ExitStack() as stack:
        for _ in range(200):
            stack.enter_context(stranger())
        eventually(lambda: "the gateway is full" in centre.gateway()["last_failure"])
        late = fleet.relay(gateway, name="web2").await_gateways()
        succeed(late.sign(reference))

    def is_limited():
        for _ in range(500):
            stranger().close()
        return (
            "127.0.0.2: it opens over 100 connections a second" in centre.gateway()["last_failure"]
        )

    eventually(is_limited, 60)
    succeed(early.sign(reference))
    succeed(fleet.relay(gateway, name="web3").await_gateways().sign(reference))
    assert early.said().count("is serving") == 1
