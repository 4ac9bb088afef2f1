#!/usr/bin/env python3
"""Uses a gateway's keys with nothing of gpussl but fleet.proto.

  pip install cryptography grpcio grpcio-tools
  client.py HOST:PORT IDENTITY USER                             lists the keys
  client.py HOST:PORT IDENTITY USER KEY < message > signature

`openssl pkeyutl -verify -rawin` checks the signature. RSA, with PKCS#1 v1.5, and ECDSA use SHA-256.
"""

import hashlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc  # type: ignore[import-untyped]
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa, utils
from cryptography.hazmat.primitives.serialization import load_der_public_key

# fleet.proto is beside this file once it is installed, and in batching/fleet in the source.
sys.path += [
    str(Path(__file__).parent),
    str((Path(__file__) / "../../../batching/fleet").resolve()),
]
messages, services = grpc.protos_and_services("fleet.proto")

SHA256_INFO = bytes.fromhex("3031300d060960864801650304020105000420")


def credentials(identity: Path) -> Any:
    """gpussl fleet invite writes a key, its certificate, and the authority's, in that order."""
    key, *chain, authority = re.findall(
        rb"(?s)-----BEGIN .*?END [A-Z ]+-----", identity.read_bytes()
    )
    return grpc.ssl_channel_credentials(authority, key, b"\n".join(chain))


def ask(gateway: Any, key: Any, **request: Any) -> Any:
    """A program with more to ask keeps its stream, and puts all that is ready in one message."""
    message = messages.Requests(keys=[key], requests=[messages.Request(id=1, key=0, **request)])
    replies = gateway.Operate(iter([message]), timeout=30)
    (answer,) = (answer for reply in replies for answer in reply.answers)
    if answer.result != messages.Answer.DONE:
        sys.exit(f"{messages.Answer.Result.Name(answer.result)}: {answer.cause}")
    return answer


def keys_of(gateway: Any, user: str) -> Iterator[Any]:
    after, has_more = "", True
    while has_more:
        page = ask(gateway, messages.KeyUse(user=user, name=after), operation=messages.Request.LIST)
        for key in page.keys:
            after = key.name
            yield key
        has_more = page.has_more


def use_of(user: str, key: Any) -> Any:
    fingerprint = hashlib.sha256(key.public_info).digest()
    return messages.KeyUse(user=user, name=key.name, fingerprint=fingerprint)


def sign(gateway: Any, user: str, key: Any, message: bytes) -> bytes:
    use = use_of(user, key)
    public, digest = load_der_public_key(key.public_info), hashlib.sha256(message).digest()
    if isinstance(public, ed25519.Ed25519PublicKey):
        return bytes(ask(gateway, use, input=message).output)
    if isinstance(public, rsa.RSAPublicKey):
        block = b"\0\1" + (b"\0" + SHA256_INFO + digest).rjust((public.key_size - 9) // 8, b"\xff")
        return bytes(ask(gateway, use, input=block).output)
    if isinstance(public, ec.EllipticCurvePublicKey):
        raw = ask(gateway, use, input=digest).output
        r, s = raw[: len(raw) // 2], raw[len(raw) // 2 :]
        return utils.encode_dss_signature(int.from_bytes(r, "big"), int.from_bytes(s, "big"))
    sys.exit("this example signs only with RSA, ECDSA and Ed25519")


def main(address: str, identity: str, user: str, name: str | None = None) -> None:
    with grpc.secure_channel(address, credentials(Path(identity))) as channel:
        gateway = services.GatewayStub(channel)
        for key in keys_of(gateway, user):
            if name is None:
                print(key.name, hashlib.sha256(key.public_info).hexdigest())
            elif key.name == name:
                sys.stdout.buffer.write(sign(gateway, user, key, sys.stdin.buffer.read()))
                return
    if name is not None:
        sys.exit(f"{user} of this host may use no key named {name}")


if __name__ == "__main__":
    if len(sys.argv) not in (4, 5):
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except grpc.RpcError as error:
        sys.exit(f"{error.code().name}: {error.details()}")
    except OSError as error:
        sys.exit(str(error))
