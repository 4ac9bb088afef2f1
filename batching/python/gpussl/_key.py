"""Private keys, and their operations."""

import weakref
from typing import Any, NamedTuple, Self

from . import _items, _native
from ._batch import Call, Fields
from ._errors import ArgumentError, choose
from ._handle import EngineHandle
from ._items import Items, Values
from ._pace import Floor, Pace

# The numbers of gpussl.h, and for a digest also its size.
_SIGN, _DECRYPT, _SIGN_MESSAGE = 11, 12, 14
_SIGNS_DIGESTS, _PADS, _PSS_ONLY, _HAS_ENCODINGS, _IS_HELD = 1, 2, 4, 8, 16
_NO_SALT = 0xFFFF
_SIGNING = {"pkcs1": 2, "pss": 3, "x931": 4, "none": 0}
_DECRYPTING = {"oaep": 5, "pkcs1": 2, "tls-premaster": 6, "none": 0}
_ENCODINGS = {"der": 0, "raw": 1}
_DIGESTS = {
    "sha1": (1, 20),
    "sha224": (2, 28),
    "sha256": (3, 32),
    "sha384": (4, 48),
    "sha512": (5, 64),
}
_PREMASTER_BYTES = 48


class Facts(NamedTuple):
    """A key's handle, and what gpussl_key_describe says of it."""

    handle: int
    kind: str
    public_der: bytes
    signature_size: int
    raw_size: int
    traits: int
    only_digest: int


class Key:
    """A private key in an engine, or one that the daemon holds. `Engine.load_key` makes it.

    Attributes:
        kind: "rsa", "ecdsa", "eddsa" or "mldsa".
        size: The most bytes in a signature. For RSA that is the size of the modulus, and so of
            every signature and ciphertext.
        public_der: The public key, as a SubjectPublicKeyInfo.
        is_held: Whether the daemon has the key, and this is a reference to it.
    """

    def __init__(self, engine: EngineHandle, facts: Facts, floor: Floor) -> None:
        self.kind = facts.kind
        self.size = facts.signature_size
        self.public_der = facts.public_der
        self.is_held = bool(facts.traits & _IS_HELD)
        self._engine = engine
        self._facts = facts
        # A GPU signs so many with ECDSA or ML-DSA that smaller jobs would leave much of it idle.
        self._pace = Pace(floor, {"ecdsa": 131072, "mldsa": 65536}.get(facts.kind, 32768))
        engine.add_key(facts.handle)
        self._forget = weakref.finalize(self, engine.forget_key, facts.handle)
        self._forget.atexit = False

    def close(self) -> None:
        """Wipes the key. So does closing its engine, or dropping the last reference to it."""
        self._forget()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<gpussl.Key for {self.kind}, with signatures of {self.size} bytes>"

    def sign(
        self,
        digests: Values,
        padding: str | None = None,
        digest: str | None = "sha256",
        *,
        salt_length: int | None = None,
        encoding: str | None = None,
        lengths: Any = None,
    ) -> Any:
        """Signs each digest, and returns the signatures in the kind that `digests` has.

        This is for RSA and ECDSA. `sign_messages` serves every kind of key.

        Args:
            digests: The messages' hashes, and not the messages. With `padding="none"` they are
                blocks of the key's size.
            padding: For RSA alone: "pkcs1" for PKCS#1 v1.5, "pss", "x931" or "none". The default is
                "pkcs1", and for an RSA-PSS key "pss".
            digest: The hash: "sha1", "sha224", "sha256", "sha384" or "sha512". PSS uses it for
                its mask too. With None, "pkcs1" and ECDSA take the inputs as they are.
            salt_length: For PSS, in bytes. It is the digest's length by default.
            encoding: For ECDSA alone: "der", which is the default, or "raw" for r and then s.
            lengths: For an array of signatures in DER, as for `decrypt`.

        Raises:
            ItemError: An item has the wrong length, or does not fit the key.
            DaemonError: The daemon that holds the key did not sign.
        """
        return self._signing(digests, padding, digest, salt_length, encoding, lengths).run()

    async def sign_async(
        self,
        digests: Values,
        padding: str | None = None,
        digest: str | None = "sha256",
        *,
        salt_length: int | None = None,
        encoding: str | None = None,
        lengths: Any = None,
    ) -> Any:
        """Is `sign`, for asyncio. It can be cancelled."""
        call = self._signing(digests, padding, digest, salt_length, encoding, lengths)
        return await call.run_async()

    def sign_messages(
        self,
        messages: Values,
        padding: str | None = None,
        digest: str | None = None,
        *,
        salt_length: int | None = None,
        encoding: str | None = None,
        lengths: Any = None,
    ) -> Any:
        """Signs each message, and returns the signatures in the kind that `messages` has.

        The engine's threads do the hashing. A flat buffer is one message.

        Args:
            digest: For RSA and ECDSA alone. The default is "sha256", or the hash that an RSA-PSS
                key is restricted to. The other arguments are as for `sign`.

        Raises:
            ItemError: A message is longer than the key's kind allows.
            DaemonError: The daemon that holds the key did not sign.
        """
        return self._hashing(messages, padding, digest, salt_length, encoding, lengths).run()

    async def sign_messages_async(
        self,
        messages: Values,
        padding: str | None = None,
        digest: str | None = None,
        *,
        salt_length: int | None = None,
        encoding: str | None = None,
        lengths: Any = None,
    ) -> Any:
        """Is `sign_messages`, for asyncio. It can be cancelled."""
        call = self._hashing(messages, padding, digest, salt_length, encoding, lengths)
        return await call.run_async()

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
        """Decrypts with RSA, and returns the plaintexts in the kind that `ciphertexts` has.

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
            DaemonError: The daemon that holds the key did not decrypt.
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

    def as_cryptography(self) -> Any:
        """Returns a private key of the `cryptography` package that works through this one.

        It serves in PyJWT, and to sign certificates. It gives out no private numbers or bytes, so
        whatever exports a key refuses it. Each of its calls is one item, so it gains no speed.
        """
        from . import _cryptography

        return _cryptography.dress(self, self.public_der)

    def _usable_engine(self) -> "_native.Engine":
        engine = self._engine.get()
        if not self._forget.alive:
            raise ArgumentError("the key is closed")
        return engine

    def _has(self, trait: int) -> bool:
        return bool(self._facts.traits & trait)

    def _fields(
        self, operation: int, padding: str | None, salt: int | None, encoding: str | None
    ) -> Fields:
        """Has all that a signature needs but the digest."""
        self._usable_engine()
        fields = Fields(operation, private_key=self._facts.handle)
        if self._has(_PADS):
            usual = "pss" if self._has(_PSS_ONLY) else "pkcs1"
            name = usual if padding is None else padding
            fields = fields._replace(padding=choose("padding", name, _SIGNING))
        elif padding is not None:
            raise ArgumentError(f"padding is for RSA alone, and this key is for {self.kind}")
        if salt is not None:
            if fields.padding != _SIGNING["pss"] or not 0 <= salt < self.size:
                raise ArgumentError(
                    "salt_length is for PSS, and from 0 to less than the key's size"
                )
            fields = fields._replace(salt_length=salt or _NO_SALT)
        if encoding is not None:
            if not self._has(_HAS_ENCODINGS):
                raise ArgumentError(f"encoding is for ECDSA alone, and this key is for {self.kind}")
            fields = fields._replace(encoding=choose("encoding", encoding, _ENCODINGS))
        return fields

    def _signing(
        self,
        digests: Values,
        padding: str | None,
        digest: str | None,
        salt: int | None,
        encoding: str | None,
        lengths: Any,
    ) -> Call:
        fields = self._fields(_SIGN, padding, salt, encoding)
        if not self._has(_SIGNS_DIGESTS):
            raise ArgumentError(f"a key for {self.kind} signs no digests; use sign_messages")
        number, size = (0, None) if digest is None else choose("digest", digest, _DIGESTS)
        if self._has(_PADS) and fields.padding == _SIGNING["none"]:
            number, size = 0, self.size
        items = _items.read(digests, "digests", size, is_random=number != 0)
        return self._call_to_sign(fields._replace(digest=number), items, lengths)

    def _hashing(
        self,
        messages: Values,
        padding: str | None,
        digest: str | None,
        salt: int | None,
        encoding: str | None,
        lengths: Any,
    ) -> Call:
        fields = self._fields(_SIGN_MESSAGE, padding, salt, encoding)
        if not self._has(_SIGNS_DIGESTS):
            if digest is not None:
                raise ArgumentError(f"a key for {self.kind} has its own hash; give no digest")
        elif digest is not None:
            fields = fields._replace(digest=choose("digest", digest, _DIGESTS)[0])
        else:
            fields = fields._replace(digest=self._facts.only_digest or _DIGESTS["sha256"][0])
        return self._call_to_sign(fields, _items.read(messages, "messages"), lengths)

    def _call_to_sign(self, fields: Fields, items: Items, lengths: Any) -> Call:
        varies = self._has(_HAS_ENCODINGS) and fields.encoding == _ENCODINGS["der"]
        if varies and lengths is None and isinstance(items.column, _items.Rows) and items.count > 1:
            raise ArgumentError(
                'signatures in DER differ in length; give encoding="raw", lengths=, or a list'
            )
        room = self._facts.raw_size if fields.encoding == _ENCODINGS["raw"] else self.size
        return Call(
            self._usable_engine,
            self._pace,
            fields,
            items,
            room,
            varies=varies,
            lengths=lengths,
            pads_rows=True,
        )

    def _decrypting(
        self, ciphertexts: Values, padding: str, digest: str, version: int, lengths: Any, skip: bool
    ) -> Call:
        self._usable_engine()
        if not self._has(_PADS):
            raise ArgumentError(f"only RSA decrypts, and this key is for {self.kind}")
        scheme = choose("padding", padding, _DECRYPTING)
        if not 0 < version <= 0xFFFF:
            raise ArgumentError("tls_version must be a version such as 0x0303")
        number = choose("digest", digest, _DIGESTS)[0]
        return Call(
            self._usable_engine,
            self._pace,
            Fields(_DECRYPT, scheme, number, self._facts.handle, tls_version=version),
            _items.read(ciphertexts, "ciphertexts", self.size, is_random=True),
            _PREMASTER_BYTES if scheme == _DECRYPTING["tls-premaster"] else self.size,
            varies=scheme in (_DECRYPTING["oaep"], _DECRYPTING["pkcs1"]),
            lengths=lengths,
            skips_bad=skip,
        )
