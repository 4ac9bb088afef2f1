"""The engine, which holds keys and does AES and HMAC."""

import os
from collections.abc import Iterable
from typing import Any, Protocol, Self

from . import _items, _native
from ._batch import Call, Fields
from ._errors import ArgumentError, choose
from ._handle import EngineHandle
from ._items import Values
from ._key import Facts, Key
from ._pace import Floor, Pace

# The numbers of gpussl.h: to encrypt and to decrypt, and an HMAC's with its size.
_MODES = {"cbc": (1, 2), "ctr": (3, 3), "cfb": (4, 5), "ofb": (6, 6)}
_PADDINGS = {"pkcs7": 1, "none": 0}
_HMACS = {"sha1": (7, 20), "sha256": (13, 32)}
_AES_BLOCK = 16


class _CryptographyKey(Protocol):
    def private_bytes(self, encoding: Any, format: Any, encryption_algorithm: Any) -> bytes: ...


class Engine:
    """The GPUs and threads that do the work. With no usable GPU, the CPU does it all.

    Open one for the whole process. The first call that can use a GPU starts it, which takes about
    half a second. Any thread may use an engine, and other threads run while it works.

    Args:
        settings: Those of the batch API: `offload`, `device`, `cpu_threads`, `pool_mib`, `cores`,
            `tuning`, `deadline_ms` and `socket`. `GPUSSL_<NAME>` in the environment applies to the
            rest.
    """

    def __init__(self, **settings: str | int | os.PathLike[str] | Iterable[int] | None) -> None:
        self._pace = Pace(Floor(256), 65536)
        self._floors: dict[tuple[str, int, int], Floor] = {}
        texts = [f"{name}={_as_text(each)}" for name, each in settings.items() if each is not None]
        self._handle = EngineHandle(texts)

    def close(self) -> None:
        """Wipes the keys. The threads and memory go once no call or output on the GPU is left."""
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def stats(self) -> dict[str, Any]:
        """Returns the counters.

        `["rsa"]["device"]` counts the operations that a GPU did, as do "ecdsa", "eddsa",
        "mldsa", "aes" and "hmac". "device_name" is empty if the engine has no GPU of its own. If it
        wanted one, "problem" then says why.
        """
        return self._handle.stats()

    def load_key(
        self,
        key: bytes | bytearray | memoryview | str | os.PathLike[str] | _CryptographyKey,
        password: bytes | str | None = None,
    ) -> Key:
        """Copies a private key into the engine, or takes a reference to one that the daemon holds.

        The key is for RSA, RSA-PSS, ECDSA, Ed25519 or, with OpenSSL 3.5 or later, ML-DSA.

        Args:
            key: The content of a PEM, DER or PKCS#12 file, the path of one, or a private key of
                the `cryptography` package. A str is a path unless it holds PEM.
            password: For an encrypted key. Nothing prompts for it.

        Raises:
            ArgumentError: The file cannot be read, holds no such key, or needs another password.
            DaemonError: No daemon answers for a reference, or it refuses this user the key.
        """
        data: Any = key
        if isinstance(key, str) and "-----BEGIN " in key:
            data = key.encode()
        elif hasattr(key, "private_bytes"):
            from cryptography.hazmat.primitives import serialization as form

            data = key.private_bytes(
                form.Encoding.DER, form.PrivateFormat.PKCS8, form.NoEncryption()
            )
        elif not isinstance(key, bytes | bytearray | memoryview | str | os.PathLike):
            raise TypeError(f"key must be bytes, a path or a private key, not {type(key).__name__}")
        is_path = isinstance(data, str | os.PathLike)
        if is_path and len(os.fspath(data)) > 300 and not os.path.exists(data):
            # It may be the key itself, which no message must quote.
            raise ArgumentError("key is a str that is neither PEM nor the path of a file")
        secret = password.encode() if isinstance(password, str) else password
        source = os.fsencode(data) if is_path else data
        facts = Facts(*_native.load_key(self._handle.get(), source, is_path, secret))
        floor = self._floors.setdefault((facts.kind, facts.signature_size, facts.traits), Floor(16))
        loaded = Key(self._handle, facts, floor)
        if not loaded.is_held:
            self._handle.note_devices()
        return loaded

    def aes_encrypt(
        self, messages: Values, key: Values, iv: Values, mode: str, *, padding: str | None = None
    ) -> Any:
        """Encrypts each message, and returns the ciphertexts in the kind that `messages` has.

        None of these modes authenticates anything.

        Args:
            key: 16, 24 or 32 bytes for all the messages, or a list or the rows of an array with a
                key for each.
            iv: 16 bytes for each message: a list, the rows of an array, or back to back. Never
                use one twice with a key. In CTR it is the first value of a counter of 128 bits.
            mode: "cbc", "ctr", "cfb" or "ofb".
            padding: For CBC: "pkcs7", which is the default, or "none".

        Raises:
            ItemError: A message, a key or an IV has an impossible length.
        """
        return self._cipher(messages, key, iv, mode, padding, decrypts=False).run()

    async def aes_encrypt_async(
        self, messages: Values, key: Values, iv: Values, mode: str, *, padding: str | None = None
    ) -> Any:
        """Is `aes_encrypt`, for asyncio. It can be cancelled."""
        return await self._cipher(messages, key, iv, mode, padding, decrypts=False).run_async()

    def aes_decrypt(
        self,
        messages: Values,
        key: Values,
        iv: Values,
        mode: str,
        *,
        padding: str | None = None,
        lengths: Any = None,
    ) -> Any:
        """Undoes `aes_encrypt`. `lengths` is as for `Key.decrypt`.

        Raises:
            ItemError: Also for bad padding. Never show that to whoever sent the ciphertext.
        """
        return self._cipher(messages, key, iv, mode, padding, True, lengths).run()

    async def aes_decrypt_async(
        self,
        messages: Values,
        key: Values,
        iv: Values,
        mode: str,
        *,
        padding: str | None = None,
        lengths: Any = None,
    ) -> Any:
        """Is `aes_decrypt`, for asyncio. It can be cancelled."""
        return await self._cipher(messages, key, iv, mode, padding, True, lengths).run_async()

    def hmac(self, messages: Values, key: Values, digest: str = "sha256") -> Any:
        """Returns each message's HMAC, in the kind that `messages` has.

        Args:
            key: Bytes for all the messages, or a list or the rows of an array with a key for each.
            digest: "sha256" or "sha1".
        """
        return self._mac(messages, key, digest).run()

    async def hmac_async(self, messages: Values, key: Values, digest: str = "sha256") -> Any:
        """Is `hmac`, for asyncio. It can be cancelled."""
        return await self._mac(messages, key, digest).run_async()

    def _cipher(
        self,
        messages: Values,
        key: Values,
        iv: Values,
        mode: str,
        padding: str | None,
        decrypts: bool,
        lengths: Any = None,
    ) -> Call:
        self._handle.start_devices()
        operations = choose("mode", mode, _MODES)
        is_cbc = operations == _MODES["cbc"]
        pads = int(is_cbc) if padding is None else choose("padding", padding, _PADDINGS)
        if pads and not is_cbc:
            raise ArgumentError("padding is for CBC alone")
        items = _items.read(messages, "messages")
        room = items.column.width if isinstance(items.column, _items.Rows) else 0
        if pads and not decrypts:
            room += _AES_BLOCK - room % _AES_BLOCK
        return Call(
            self._handle.get,
            self._pace,
            Fields(operations[decrypts], pads),
            items,
            room,
            _items.read_for_each(key, "key", items.count),
            _items.read_for_each(iv, "iv", items.count, _AES_BLOCK),
            varies=bool(pads and decrypts),
            lengths=lengths,
        )

    def _mac(self, messages: Values, key: Values, digest: str) -> Call:
        self._handle.start_devices()
        operation, size = choose("digest", digest, _HMACS)
        items = _items.read(messages, "messages")
        keys = _items.read_for_each(key, "key", items.count)
        return Call(self._handle.get, self._pace, Fields(operation), items, size, keys)


def _as_text(value: object) -> str:
    if isinstance(value, os.PathLike):
        return str(os.fspath(value))
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(str, value))
    return str(value)
