"""Issues the webhook's self-signed certificate, and shares it between replicas in a Secret."""

import base64
import hashlib
import hmac
import ipaddress
from datetime import datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from respread.kube.client import Api, Json

SECRET = "respread-webhook"
LIFETIME = timedelta(days=365)
RENEW_BEFORE = timedelta(days=120)
BACKDATED = timedelta(hours=1)
# Replicas follow a new certificate within a minute. The rest allows for clocks that differ.
OVERLAP = timedelta(minutes=10)


class Certificate(NamedTuple):
    cert: bytes
    key: bytes
    # With the one before it, which another replica may serve for a minute longer.
    bundle: bytes

    @property
    def token(self) -> str:
        """A secret that all replicas share, and that does not give away the key."""
        return hashlib.sha256(self.key).hexdigest()

    def has_token(self, given: str) -> bool:
        return given.isascii() and hmac.compare_digest(given, self.token)

    def to_trust(self, now: datetime) -> bytes:
        """Returns the bundle, less the certificate before this one once no replica serves that."""
        issued = x509.load_pem_x509_certificate(self.cert).not_valid_before_utc + BACKDATED
        return self.bundle if now < issued + OVERLAP else self.cert

    def serves(self, host: str, now: datetime) -> bool:
        """Whether it is valid for the host, and not yet due for renewal."""
        parsed = x509.load_pem_x509_certificate(self.cert)
        names = [
            name
            for extension in parsed.extensions
            if isinstance(extension.value, x509.SubjectAlternativeName)
            for name in extension.value
        ]
        valid = parsed.not_valid_before_utc <= now < parsed.not_valid_after_utc - RENEW_BEFORE
        return valid and _general_name(host) in names


def issue(host: str, now: datetime, previous: Certificate | None = None) -> Certificate:
    key = ec.generate_private_key(ec.SECP256R1())
    serial = x509.random_serial_number()
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"respread-{serial % 2**32:x}")])
    cert = (
        x509.CertificateBuilder(name, name, key.public_key(), serial)
        .not_valid_before(now - BACKDATED)
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.SubjectAlternativeName([_general_name(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return Certificate(cert, private, cert + (previous.cert if previous else b""))


async def obtain(
    api: Api,
    namespace: str,
    host: str,
    in_use: Certificate | None,
    now: datetime,
    *,
    may_issue: bool,
) -> Certificate | None:
    """Return the stored certificate, made or renewed first if that is due and allowed."""
    collection = f"/api/v1/namespaces/{namespace}/secrets"
    secret = await api.find(f"{collection}/{SECRET}")
    stored = _read(secret) if secret else None
    if not may_issue or (stored and stored.serves(host, now)):
        return stored
    issued = issue(host, now, in_use or stored)
    data = {
        key: base64.b64encode(value).decode()
        for key, value in zip(("tls.crt", "tls.key", "ca.crt"), issued, strict=True)
    }
    if secret:
        await api.send("PUT", f"{collection}/{SECRET}", secret | {"data": data})
    else:
        body = {"metadata": {"name": SECRET}, "type": "kubernetes.io/tls", "data": data}
        await api.send("POST", collection, body)
    return issued


def _read(secret: Json) -> Certificate | None:
    try:
        parts = (base64.b64decode(secret["data"][key]) for key in ("tls.crt", "tls.key", "ca.crt"))
        stored = Certificate(*parts)
        private = serialization.load_pem_private_key(stored.key, None)
        paired = x509.load_pem_x509_certificate(stored.cert).public_key() == private.public_key()
    except (KeyError, ValueError, TypeError, UnsupportedAlgorithm):
        return None
    return stored if paired and stored.cert in stored.bundle else None


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
