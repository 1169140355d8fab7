"""Self-signed certificates for the demo's TLS server and for the client that it demands."""

import ipaddress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from dispatcher.common import clock, private_files


def kept_in(folder: Path, name: str) -> Path:
    """A file with a certificate and its key, made the first time."""
    if not (path := folder / f"demo-{name}.pem").exists():
        key = ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name.from_rfc4514_string(f"CN=Demo {name}")
        lasting = clock.after(-3600), clock.after(3650 * 86400)
        draft = x509.CertificateBuilder(
            subject, subject, key.public_key(), x509.random_serial_number(), *lasting
        )
        address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
        certificate = draft.add_extension(address, critical=False).sign(key, hashes.SHA256())
        private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        private_files.write(path, (certificate.public_bytes(Encoding.PEM) + private).decode())
    return path
