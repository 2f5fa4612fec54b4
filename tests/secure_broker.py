"""A local broker that also listens for TLS, and for SASL (PLAIN, SCRAM-SHA-512) over TLS."""

import secrets
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization

from churnwatch.local_broker import HOST, LocalBroker, free_port

LOGIN_MODULES = "org.apache.kafka.common.security"


@dataclass(frozen=True)
class SecureBroker:
    plaintext: str
    ssl: str
    sasl_ssl: str
    ca_file: Path
    user: str
    password: str


@contextmanager
def secure_broker(directory):
    """Start the broker with a new certificate and password. Ask for the `kafka_tools` fixture first."""
    directory.mkdir(parents=True, exist_ok=True)
    ca_file, keystore = directory / "ca.pem", directory / "broker.pem"
    _write_certificates(ca_file, keystore)
    user, password = "churnwatch", secrets.token_hex(12)
    ports = {"SSL": free_port(), "SASL_SSL": free_port()}
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keystore,
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": (
            f'{LOGIN_MODULES}.plain.PlainLoginModule required user_{user}="{password}";'
        ),
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
            f"{LOGIN_MODULES}.scram.ScramLoginModule required;"
        ),
    }
    scram = ["--add-scram", f"SCRAM-SHA-512=[name={user},password={password}]"]
    with LocalBroker(directory, properties=properties, format_args=scram, listeners=ports) as local:
        ssl, sasl_ssl = (f"{HOST}:{port}" for port in ports.values())
        yield SecureBroker(local.address, ssl, sasl_ssl, ca_file, user, password)


def _write_certificates(ca_file, keystore):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file)
    certificate = authority.issue_cert(HOST, "localhost")
    # Kafka reads only PKCS #8 keys.
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    keystore.write_bytes(key + certificate.cert_chain_pems[0].bytes())
