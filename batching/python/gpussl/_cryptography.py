"""A key of an engine, dressed as a private key of the cryptography package.

Only `Key.as_cryptography` imports this, so gpussl needs that package for nothing else.
"""

from typing import Any, NoReturn, Protocol, Self

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa, utils
from cryptography.hazmat.primitives.asymmetric import padding as paddings


class Signer(Protocol):
    @property
    def sign(self) -> Any: ...
    @property
    def sign_messages(self) -> Any: ...
    @property
    def decrypt(self) -> Any: ...


class _EngineKey:
    def __init__(self, key: Signer, public: Any) -> None:
        self._key = key
        self._public = public

    def public_key(self) -> Any:
        return self._public

    def private_numbers(self) -> NoReturn:
        raise TypeError("gpussl does not give out a private key; it only signs and decrypts")

    def private_bytes(self, *arguments: object, **named: object) -> NoReturn:
        self.private_numbers()

    def private_bytes_raw(self) -> NoReturn:
        self.private_numbers()

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _sign(self, data: Any, algorithm: Any, **options: object) -> bytes:
        sign = self._key.sign if isinstance(algorithm, utils.Prehashed) else self._key.sign_messages
        signature: bytes = sign([data], digest=_hash_of(algorithm).name, **options)[0]
        return signature


class _RsaKey(_EngineKey, rsa.RSAPrivateKey):
    @property
    def key_size(self) -> int:
        return int(self._public.key_size)

    def sign(self, data: bytes, padding: Any, algorithm: Any) -> bytes:
        if isinstance(padding, paddings.PKCS1v15):
            return self._sign(data, algorithm, padding="pkcs1")
        if not isinstance(padding, paddings.PSS):
            raise UnsupportedAlgorithm(f"gpussl does not sign with {type(padding).__name__}")
        digest = _hash_of(algorithm)
        _require_mask(padding, digest)
        salt = padding._salt_length
        if salt is paddings.PSS.MAX_LENGTH:
            salt = paddings.calculate_max_pss_salt_length(self._public, digest)
        elif salt is paddings.PSS.DIGEST_LENGTH:
            salt = digest.digest_size
        elif not isinstance(salt, int):
            raise ValueError("a salt's length of AUTO is only for verifying")
        return self._sign(data, algorithm, padding="pss", salt_length=salt)

    def decrypt(self, ciphertext: bytes, padding: Any) -> bytes:
        if isinstance(padding, paddings.PKCS1v15):
            return bytes(self._key.decrypt([ciphertext], "pkcs1")[0])
        if not isinstance(padding, paddings.OAEP) or padding._label:
            raise UnsupportedAlgorithm("gpussl decrypts with PKCS1v15, or with OAEP and no label")
        _require_mask(padding, padding._algorithm)
        return bytes(self._key.decrypt([ciphertext], "oaep", padding._algorithm.name)[0])


class _EcdsaKey(_EngineKey, ec.EllipticCurvePrivateKey):
    @property
    def curve(self) -> Any:
        return self._public.curve

    @property
    def key_size(self) -> int:
        return int(self._public.key_size)

    def sign(self, data: Any, signature_algorithm: Any) -> bytes:
        is_deterministic = getattr(signature_algorithm, "deterministic_signing", False)
        if not isinstance(signature_algorithm, ec.ECDSA) or is_deterministic:
            raise UnsupportedAlgorithm("gpussl signs with ECDSA and a random nonce alone")
        return self._sign(data, signature_algorithm.algorithm)

    def exchange(self, algorithm: object, peer_public_key: object) -> NoReturn:
        raise UnsupportedAlgorithm("gpussl does no key exchange")


class _Ed25519Key(_EngineKey, ed25519.Ed25519PrivateKey):
    def sign(self, data: Any) -> bytes:
        return bytes(self._key.sign_messages([data])[0])


class _MlDsaKey(_EngineKey):
    def sign(self, data: Any, context: Any = None) -> bytes:
        if context:
            raise UnsupportedAlgorithm("gpussl signs with ML-DSA and an empty context alone")
        return bytes(self._key.sign_messages([data])[0])

    def sign_mu(self, mu: object) -> NoReturn:
        raise UnsupportedAlgorithm("gpussl signs with ML-DSA from the message alone")


def _hash_of(algorithm: Any) -> hashes.HashAlgorithm:
    digest = algorithm._algorithm if isinstance(algorithm, utils.Prehashed) else algorithm
    if not isinstance(digest, hashes.HashAlgorithm):
        raise UnsupportedAlgorithm(f"gpussl needs a hash, not {type(algorithm).__name__}")
    return digest


def _require_mask(padding: Any, digest: hashes.HashAlgorithm) -> None:
    if padding._mgf._algorithm.name != digest.name:
        raise UnsupportedAlgorithm("gpussl needs MGF1 to use the padding's own hash")


def dress(key: Signer, public_der: bytes) -> Any:
    public = serialization.load_der_public_key(public_der)
    if isinstance(public, rsa.RSAPublicKey):
        return _RsaKey(key, public)
    if isinstance(public, ec.EllipticCurvePublicKey):
        return _EcdsaKey(key, public)
    if isinstance(public, ed25519.Ed25519PublicKey):
        return _Ed25519Key(key, public)
    # Older releases lack this module, and have then refused the public key.
    from cryptography.hazmat.primitives.asymmetric import mldsa

    private_type = getattr(mldsa, type(public).__name__.replace("Public", "Private"))
    return type(_MlDsaKey.__name__, (_MlDsaKey, private_type), {})(key, public)
