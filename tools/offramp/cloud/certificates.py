"""A private certificate authority, and the broker's certificate. Each is a PEM file."""

from datetime import datetime, timedelta, timezone
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# A board with no clock battery starts in 1970, and must still reach its broker.
VALID_FROM = datetime(1970, 1, 1, tzinfo=timezone.utc)
VALID_FOR = timedelta(days=30 * 365)  # nobody can visit every gateway to renew it
AUTHORITY = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Offramp private authority")])
BROKER = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Offramp broker")])


def new_key() -> bytes:
    """P-256, whose handshake costs a metered link far fewer bytes than RSA's."""
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def authority_certificate(authority_key: bytes) -> bytes:
    usage = x509.KeyUsage(
        key_cert_sign=True,
        crl_sign=True,
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    builder = x509.CertificateBuilder().subject_name(AUTHORITY).add_extension(usage, critical=True)
    builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    return _signed(builder, authority_key, authority_key)


def broker_certificate(host: str, broker_key: bytes, authority_key: bytes) -> bytes:
    name: x509.GeneralName
    try:
        name = x509.IPAddress(ip_address(host))
    except ValueError:
        name = x509.DNSName(host)
    builder = x509.CertificateBuilder().subject_name(BROKER)
    builder = builder.add_extension(x509.SubjectAlternativeName([name]), critical=False)
    builder = builder.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    return _signed(builder, broker_key, authority_key)


def _signed(builder: x509.CertificateBuilder, subject_key: bytes, authority_key: bytes) -> bytes:
    subject, signer = _loaded(subject_key).public_key(), _loaded(authority_key)
    certificate = (
        builder.issuer_name(AUTHORITY)
        .public_key(subject)
        .serial_number(x509.random_serial_number())
        .not_valid_before(VALID_FROM)
        .not_valid_after(datetime.now(timezone.utc) + VALID_FOR)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(subject), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
        .sign(signer, hashes.SHA256())
    )
    return certificate.public_bytes(serialization.Encoding.PEM)


def _loaded(pem: bytes) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(pem, password=None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return key
