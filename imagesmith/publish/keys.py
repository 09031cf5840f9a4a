"""Makes and reads signing keys in cosign's formats: an encrypted private key, and a PEM file."""

import base64
import binascii
import hashlib
import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from imagesmith._util import paths
from imagesmith._util.text_files import read_text
from imagesmith.model.errors import InputError

_LABEL = "ENCRYPTED SIGSTORE PRIVATE KEY"
_SCRYPT = {"N": 65536, "r": 8, "p": 1}
_MAX_SCRYPT_MEMORY = 1 << 30
_KINDS = "Use an ECDSA P-256 or RSA key, such as `imagesmith keygen` or cosign makes."
_PASSWORD = "Set IMAGESMITH_KEY_PASSWORD or COSIGN_PASSWORD."


@dataclass(frozen=True)
class PublicKey:
    """Checks signatures with an ECDSA P-256 or RSA key."""

    key: ec.EllipticCurvePublicKey | rsa.RSAPublicKey

    @property
    def pem(self) -> str:
        """Returns the key as PEM text, as in a .pub file."""
        return self._encoded(serialization.Encoding.PEM).decode()

    def _encoded(self, encoding: serialization.Encoding) -> bytes:
        """Serialises the key as a SubjectPublicKeyInfo, in PEM or DER."""
        return self.key.public_bytes(encoding, serialization.PublicFormat.SubjectPublicKeyInfo)

    @property
    def hint(self) -> str:
        """Returns the base64 SHA-256 of the key, by which a Sigstore bundle names its signer."""
        digest = hashlib.sha256(self._encoded(serialization.Encoding.DER)).digest()
        return base64.b64encode(digest).decode()

    def accepts(self, signature: bytes, message: bytes) -> bool:
        """Returns whether the matching private key made this signature of the message."""
        try:
            if isinstance(self.key, rsa.RSAPublicKey):
                self.key.verify(signature, message, padding.PKCS1v15(), hashes.SHA256())
            else:
                self.key.verify(signature, message, ec.ECDSA(hashes.SHA256()))
        except InvalidSignature:
            return False
        return True


@dataclass(frozen=True, repr=False)
class PrivateKey:
    """Signs with an ECDSA P-256 or RSA key. Its `repr` does not show the key."""

    key: ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey

    @property
    def public(self) -> PublicKey:
        return PublicKey(self.key.public_key())

    def sign(self, message: bytes) -> bytes:
        """Returns the signature of a message.

        The signature is the same each time, so a repeated `publish` attaches no second copy.
        """
        if isinstance(self.key, rsa.RSAPrivateKey):
            return self.key.sign(message, padding.PKCS1v15(), hashes.SHA256())
        return self.key.sign(message, ec.ECDSA(hashes.SHA256(), deterministic_signing=True))


def own_key() -> Path:
    """Returns the path of the default private key. Its public key is beside it, ending in .pub."""
    return paths.state_dir() / "keys/imagesmith.key"


def generate(path: Path, password: bytes) -> Path:
    """Writes a new private key to `path`, and its public key beside it. Returns the public path.

    It replaces no file, and no link either.
    """
    public = path.with_suffix(".pub")
    for file in (path, public):
        if os.path.lexists(file):
            raise InputError(
                f"{file} exists, and is not replaced.", "Use it, or give another --out."
            )
    key = PrivateKey(ec.generate_private_key(ec.SECP256R1()))
    plain = key.key.private_bytes(
        serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    salt, nonce = os.urandom(32), os.urandom(SecretBox.NONCE_SIZE)
    sealed = _secret_box(password, salt, _SCRYPT).encrypt(plain, nonce).ciphertext
    fields = {
        "kdf": {"name": "scrypt", "params": _SCRYPT, "salt": base64.b64encode(salt).decode()},
        "cipher": {"name": "nacl/secretbox", "nonce": base64.b64encode(nonce).decode()},
        "ciphertext": base64.b64encode(sealed).decode(),
    }
    body = base64.encodebytes(json.dumps(fields).encode()).decode()
    paths.write_atomically(path, f"-----BEGIN {_LABEL}-----\n{body}-----END {_LABEL}-----\n", 0o600)
    paths.write_atomically(public, key.public.pem)
    return public


def read_private(source: str, ask_password: Callable[[], bytes | None]) -> PrivateKey:
    """Reads a private key from a file, or from a variable if `source` is env://NAME.

    `ask_password` is called only if the empty password does not open the key.
    """
    pem = _read_pem(source)
    if b"PUBLIC KEY-----" in pem:
        raise InputError(f"{source} is a public key.", "Signing takes the private one.")
    try:
        key = _decrypt(pem, b"")
        if key is None and (password := ask_password()):
            key = _decrypt(pem, password)
    except (ValueError, KeyError, TypeError, binascii.Error, UnsupportedAlgorithm):
        raise InputError(f"{source} is not a private key in PEM form.", _KINDS) from None
    if key is None:
        raise InputError(f"The password of {source} is missing or wrong.", _PASSWORD)
    if not (
        isinstance(key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey) and _is_p256_or_rsa(key)
    ):
        raise InputError(f"{source} is a kind of key that imagesmith does not use.", _KINDS)
    return PrivateKey(key)


def read_public(source: str) -> PublicKey:
    """Reads a public key from a file, or from a variable if `source` is env://NAME."""
    return parse_public(_read_pem(source), source)


def parse_stored(pems: Iterable[str]) -> list[PublicKey]:
    """Parses the public keys that the record of a publication holds."""
    return [parse_public(pem.encode(), "A stored key") for pem in pems]


def parse_public(pem: bytes, source: str) -> PublicKey:
    """Parses a public key in PEM form. `source` names the key in an error."""
    if b"PRIVATE KEY-----" in pem:
        raise InputError(f"{source} is a private key.", "Give the public one, which ends in .pub.")
    try:
        key = serialization.load_pem_public_key(pem)
    except (ValueError, UnsupportedAlgorithm):
        raise InputError(f"{source} is not a public key in PEM form.", _KINDS) from None
    if not (isinstance(key, ec.EllipticCurvePublicKey | rsa.RSAPublicKey) and _is_p256_or_rsa(key)):
        raise InputError(f"{source} is a kind of key that imagesmith does not use.", _KINDS)
    return PublicKey(key)


def _is_p256_or_rsa(key: object) -> bool:
    """Returns whether an ECDSA key is on the curve P-256. An RSA key has no curve, and passes."""
    return isinstance(getattr(key, "curve", ec.SECP256R1()), ec.SECP256R1)


def _read_pem(source: str) -> bytes:
    """Returns the contents of a key's file, or of a variable if `source` is env://NAME."""
    if "-----BEGIN" in source:  # the key itself, which no message may repeat
        raise InputError("A key was given in place of its name.", "Give a file, or env://NAME.")
    if source.startswith("env://"):
        if value := os.environ.get(source.removeprefix("env://")):
            return value.encode()
        raise InputError(f"The variable of {source} is not set.", "Set it to the key.")
    remedy = "Check it. `imagesmith keygen` makes a pair of keys."
    return read_text(paths.expanded(source), remedy).encode()


def _decrypt(pem: bytes, password: bytes) -> object:
    """Loads a private key in cosign's format or in plain PEM. Returns None for a wrong password."""
    if b"ENCRYPTED" not in pem:
        return serialization.load_pem_private_key(pem, None)
    if b"SIGSTORE PRIVATE KEY" not in pem and b"COSIGN PRIVATE KEY" not in pem:
        try:
            return serialization.load_pem_private_key(pem, password)
        except (ValueError, TypeError):
            return None
    fields = json.loads(base64.b64decode(pem.split(b"-----")[2]))
    box = _secret_box(password, base64.b64decode(fields["kdf"]["salt"]), fields["kdf"]["params"])
    sealed = base64.b64decode(fields["ciphertext"])
    nonce = base64.b64decode(fields["cipher"]["nonce"])
    try:
        return serialization.load_der_private_key(box.decrypt(sealed, nonce), None)
    except CryptoError:
        return None


def _secret_box(password: bytes, salt: bytes, cost: dict[str, int]) -> SecretBox:
    """Derives from a password, with scrypt, the cipher that protects a private key.

    Raises ValueError if the key's file asks for a cost that would take too much memory.
    """
    if 128 * cost["N"] * cost["r"] * cost["p"] > _MAX_SCRYPT_MEMORY:
        raise ValueError("its key derivation cost is too high")
    return SecretBox(Scrypt(salt, 32, cost["N"], cost["r"], cost["p"]).derive(password))
