"""The federation's certificate authority, and the keys of its server and sites. All is PEM."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from ipaddress import ip_address
from secrets import token_hex
from typing import cast

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from hedgerow.deploy.addresses import PEER_DOMAIN
from hedgerow.errors import HedgerowError

_AUTHORITY_LIFE, _LIFE = timedelta(days=3650), timedelta(days=825)
_CLOCK_SLACK = timedelta(days=1)


@dataclass(frozen=True, repr=False)
class KeyPair:
    private: bytes
    public: str

    @classmethod
    def new(cls, form: PrivateFormat = PrivateFormat.PKCS8) -> "KeyPair":
        key = ec.generate_private_key(ec.SECP384R1())
        private = key.private_bytes(Encoding.PEM, form, serialization.NoEncryption())
        return cls(private, _pem(key.public_key()))

    @classmethod
    def for_node(cls) -> "KeyPair":
        return cls.new(PrivateFormat.OpenSSH)  # the only form that a SuperNode reads


@dataclass(frozen=True, repr=False)
class Authority:
    key: bytes
    certificate: bytes

    @classmethod
    def new(cls) -> "Authority":
        pair, name = KeyPair.new(), _name(f"Hedgerow {token_hex(8)}")
        signs_only = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        draft = (
            _draft(name, pair.public, _AUTHORITY_LIFE)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(signs_only, critical=True)
        )
        return cls(pair.private, _signed(draft, name, pair.private))

    def certify_server(self, public: str, hosts: list[str]) -> bytes:
        return self._certify("server", public, hosts)

    def certify_site(self, public: str, site: str) -> bytes:
        return self._certify(site, public, [peer_name(public)])

    def _certify(self, subject: str, public: str, hosts: list[str]) -> bytes:
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        draft = (
            _draft(_name(subject), public, _LIFE)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName(map(_host, hosts)), critical=False)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        )
        return _signed(draft, x509.load_pem_x509_certificate(self.certificate).subject, self.key)


def peer_name(public: str) -> str:
    """The one name in a site's certificate. It changes with the key, and not with the address."""
    return sha256(canonical(public).encode()).hexdigest()[:32] + PEER_DOMAIN


def certifies(certificate: bytes, private: bytes) -> bool:
    try:
        certified = x509.load_pem_x509_certificate(certificate).public_key()
    except ValueError as error:
        raise HedgerowError("a certificate is not valid PEM") from error
    return certified == serialization.load_pem_private_key(private, None).public_key()


def canonical(public: str) -> str:
    """Check a public key, and spell it as Flower does, so that equal keys compare equal."""
    return _pem(_public_key(public))


def _public_key(public: str) -> ec.EllipticCurvePublicKey:
    try:
        key = serialization.load_pem_public_key(public.encode())
    except (ValueError, UnsupportedAlgorithm) as error:
        raise HedgerowError("a public key is not valid PEM") from error
    if not (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP384R1)):
        raise HedgerowError("a public key is not on the curve P-384")
    return key


def _pem(key: ec.EllipticCurvePublicKey) -> str:
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _draft(subject: x509.Name, public: str, life: timedelta) -> x509.CertificateBuilder:
    key, now = _public_key(public), datetime.now(UTC)
    return x509.CertificateBuilder(
        subject_name=subject,
        public_key=key,
        serial_number=x509.random_serial_number(),
        not_valid_before=now - _CLOCK_SLACK,
        not_valid_after=now - _CLOCK_SLACK + life,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)


def _signed(draft: x509.CertificateBuilder, issuer: x509.Name, private: bytes) -> bytes:
    key = cast(ec.EllipticCurvePrivateKey, serialization.load_pem_private_key(private, None))
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key())
    draft = draft.issuer_name(issuer).add_extension(signer, critical=False)
    return draft.sign(key, hashes.SHA384()).public_bytes(Encoding.PEM)
