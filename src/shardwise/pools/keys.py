"""A key for one launch of a job's tasks, by which they know each other."""

import datetime
import hmac
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_PEER = "spiffe://shardwise/"
_DAY = datetime.timedelta(days=1)


@contextmanager
def made_in(parent: Path | None) -> Iterator[Path]:
    """A folder that only its owner can read, with a new key and its self-signed certificate."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "shardwise")])
    serial, peer = x509.random_serial_number(), x509.UniformResourceIdentifier(f"{_PEER}task")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial, now - _DAY, now + 365 * _DAY)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(x509.SubjectAlternativeName([peer]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    with tempfile.TemporaryDirectory(prefix="keys-", dir=parent) as folder:
        Path(folder, "key").write_bytes(key.private_bytes(pem, form, serialization.NoEncryption()))
        Path(folder, "certificate").write_bytes(certificate.public_bytes(pem))
        yield Path(folder).absolute()


def proof(index: int) -> bytes:
    """In a task: what only a holder of its key can give as the task of that index."""
    return hmac.digest(Path(os.environ["JAX_MTLS_KEY_FILE"]).read_bytes(), b"%d" % index, "sha256")


def settings(folder: Path) -> dict[str, str]:
    """The environment in which `jax.distributed` speaks only to holders of that key."""
    return {
        "JAX_MTLS_KEY_FILE": str(folder / "key"),
        "JAX_MTLS_CERT_FILE": str(folder / "certificate"),
        "JAX_MTLS_CA_FILE": str(folder / "certificate"),
        "JAX_MTLS_PEER_URI_PREFIX": _PEER,
    }
