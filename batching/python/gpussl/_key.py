"""RSA private keys, and their operations."""

import weakref
from typing import Any, Self

from . import _items, _native
from ._batch import Call, Fields, Pace
from ._errors import ArgumentError, choose
from ._handle import EngineHandle
from ._items import Values

# The numbers of gpussl.h, and for a digest also its size.
_SIGN, _DECRYPT, _NO_SALT = 11, 12, 0xFFFF
_SIGNING = {"pkcs1": 2, "pss": 3, "x931": 4, "none": 0}
_DECRYPTING = {"oaep": 5, "pkcs1": 2, "tls-premaster": 6, "none": 0}
_DIGESTS = {
    "sha1": (1, 20),
    "sha224": (2, 28),
    "sha256": (3, 32),
    "sha384": (4, 48),
    "sha512": (5, 64),
}
_PREMASTER_BYTES = 48


class Key:
    """An RSA private key in an engine. `Engine.load_key` makes it.

    `size` is the number of bytes in its modulus, and so in a signature or a ciphertext.
    """

    def __init__(self, engine: EngineHandle, handle: int, size: int) -> None:
        self.size = size
        self._engine = engine
        self._handle = handle
        self._pace = Pace(16, 32768)
        self._forget = weakref.finalize(self, engine.forget_key, handle)
        self._forget.atexit = False

    def close(self) -> None:
        """Wipes the key. So does closing its engine, or dropping the last reference to it."""
        self._forget()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<gpussl.Key of {self.size} bytes>"

    def sign(
        self,
        digests: Values,
        padding: str = "pkcs1",
        digest: str | None = "sha256",
        *,
        salt_length: int | None = None,
    ) -> Any:
        """Signs each digest, and returns the signatures in the kind that `digests` has.

        Args:
            digests: The messages' hashes, and not the messages. With `padding="none"` they are
                blocks of the key's size.
            padding: "pkcs1" for PKCS#1 v1.5, "pss", "x931" or "none".
            digest: The hash: "sha1", "sha224", "sha256", "sha384" or "sha512". PSS uses it for
                its mask too. With None, "pkcs1" pads the inputs as they are.
            salt_length: For PSS, in bytes. It is the digest's length by default.

        Raises:
            ItemError: An item has the wrong length, or does not fit the key.
        """
        return self._signing(digests, padding, digest, salt_length).run()

    async def sign_async(
        self,
        digests: Values,
        padding: str = "pkcs1",
        digest: str | None = "sha256",
        *,
        salt_length: int | None = None,
    ) -> Any:
        """Is `sign`, for asyncio. It can be cancelled."""
        return await self._signing(digests, padding, digest, salt_length).run_async()

    def decrypt(
        self,
        ciphertexts: Values,
        padding: str = "oaep",
        digest: str = "sha1",
        *,
        tls_version: int = 0x0303,
        lengths: Any = None,
        skip_bad: bool = False,
    ) -> Any:
        """Decrypts each ciphertext, and returns the plaintexts in the kind that `ciphertexts` has.

        Args:
            padding: "oaep", "pkcs1" for PKCS#1 v1.5, "tls-premaster" or "none". With "pkcs1" and
                "tls-premaster", a bad ciphertext gives a plaintext that looks random, and no error.
            digest: The hash of OAEP, and of its mask.
            tls_version: The version that a premaster secret must hold.
            lengths: For an array whose plaintexts may differ in length: an array of int64 to fill
                with their lengths. Each output row then has the key's size, and ends in zeros.
            skip_bad: Whether a ciphertext that does not decrypt gives None in a list, or a length
                of -1, instead of an error. One of an impossible length is an error all the same.

        Raises:
            ItemError: A ciphertext is bad, or an array's plaintexts differ in length. Never show
                either to whoever sent the ciphertext.
        """
        return self._decrypting(ciphertexts, padding, digest, tls_version, lengths, skip_bad).run()

    async def decrypt_async(
        self,
        ciphertexts: Values,
        padding: str = "oaep",
        digest: str = "sha1",
        *,
        tls_version: int = 0x0303,
        lengths: Any = None,
        skip_bad: bool = False,
    ) -> Any:
        """Is `decrypt`, for asyncio. It can be cancelled."""
        call = self._decrypting(ciphertexts, padding, digest, tls_version, lengths, skip_bad)
        return await call.run_async()

    def _usable_engine(self) -> "_native.Engine":
        engine = self._engine.get()
        if not self._forget.alive:
            raise ArgumentError("the key is closed")
        return engine

    def _signing(self, digests: Values, padding: str, digest: str | None, salt: int | None) -> Call:
        self._usable_engine()
        scheme = choose("padding", padding, _SIGNING)
        number, size = (0, None) if digest is None else choose("digest", digest, _DIGESTS)
        if scheme == _SIGNING["none"]:
            number, size = 0, self.size
        if salt is not None and (scheme != _SIGNING["pss"] or not 0 <= salt < self.size):
            raise ArgumentError("salt_length is for PSS, and from 0 to less than the key's size")
        fields = Fields(_SIGN, scheme, number, self._handle, _NO_SALT if salt == 0 else salt or 0)
        items = _items.read(digests, "digests", size, is_random=number != 0)
        return Call(self._usable_engine, self._pace, fields, items, self.size)

    def _decrypting(
        self, ciphertexts: Values, padding: str, digest: str, version: int, lengths: Any, skip: bool
    ) -> Call:
        self._usable_engine()
        scheme = choose("padding", padding, _DECRYPTING)
        if not 0 < version <= 0xFFFF:
            raise ArgumentError("tls_version must be a version such as 0x0303")
        number = choose("digest", digest, _DIGESTS)[0]
        return Call(
            self._usable_engine,
            self._pace,
            Fields(_DECRYPT, scheme, number, self._handle, tls_version=version),
            _items.read(ciphertexts, "ciphertexts", self.size, is_random=True),
            _PREMASTER_BYTES if scheme == _DECRYPTING["tls-premaster"] else self.size,
            unpads=scheme in (_DECRYPTING["oaep"], _DECRYPTING["pkcs1"]),
            lengths=lengths,
            skips_bad=skip,
        )
