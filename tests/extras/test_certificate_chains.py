"""A chain lasts only as long as the first of its certificates to expire."""

import itertools
import ssl
from datetime import datetime
from typing import Any, NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from dispatcher.common import clock
from dispatcher.destinations import certificates
from dispatcher.operations.endpoints import certificate_warnings
from tests.integration import ONE_DATABASE
from tests.pages.visitors import words
from tests.support.sink import Sink

PEM, URL = serialization.Encoding.PEM, "https://hooks.loopback.test/"


class Issued(NamedTuple):
    certificate: x509.Certificate
    key: Any

    @property
    def ends(self):
        return self.certificate.not_valid_after_utc


def issue(name, days, by=None, key=None):
    key, subject = key or ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={name}")
    issuer, signer = (by.certificate.subject, by.key) if by else (subject, key)
    dates = clock.after(-9 * 86400), clock.after(days * 86400)
    built = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number(), *dates)
        .add_extension(x509.BasicConstraints(name != "client", None), True)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("client.example")]), False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
    )
    return Issued(built.sign(signer, hashes.SHA256()), key)


def chain(client_days=300, intermediate_days=10):
    root = issue("root", 3000)
    intermediate = issue("Zwischenstelle Köln", intermediate_days, root)
    return issue("client", client_days, intermediate), intermediate, root


def pem(*issued):
    return "".join(each.certificate.public_bytes(PEM).decode() for each in issued)


def tls(own, *pasted):
    key = own.key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return {"certificate": pem(*pasted), "key": key.decode()}


def warned_of(stack, endpoint):
    certificate_warnings.announce(stack.services)
    query = {"customer": "_system", "reference": endpoint["id"], "type": "endpoint.certificate_expiring"}
    notices = [stack.api.get(f"/v1/events/{each['id']}") for each in stack.api.every("/v1/events", **query)]
    return [datetime.fromisoformat(each["data"]["expires_at"]) for each in notices]


def test_the_api_the_pages_and_the_notice_give_the_intermediates_expiry(stack, customer, portal):
    client, intermediate, _ = chain()
    endpoint = customer.endpoint(URL, tls=tls(client, client, intermediate))
    [shown] = endpoint["certificates"]
    assert (shown["subject"], datetime.fromisoformat(shown["expires_at"])) == ("CN=client", intermediate.ends)
    path = f"endpoints/{endpoint['id']}"
    assert "expires in 9 days" in words(portal.get(path))
    assert "CN=Zwischenstelle Köln expires first" in words(portal.get(f"{path}/authentication"))
    assert warned_of(stack, endpoint) == [intermediate.ends]


def test_only_the_certificates_that_a_connection_needs_count():
    client, old, root = chain()
    renewed = issue("Zwischenstelle Köln", 100, root, old.key)
    namesake, stranger = issue("Zwischenstelle Köln", 200, root), issue("stranger", -1)
    for pasted, wanted in [
        ([client, root, old], old),
        ([client, old, renewed, root], renewed),
        ([client, namesake, old], old),
        ([client, stranger], client),
    ]:
        assert certificates.described(pem(*pasted), None)[0].expires_at == wanted.ends
    for bundle, wanted in [([root, old], old), ([old, root, renewed], renewed), ([stranger, root], root)]:
        assert certificates.described(None, pem(*bundle))[0].expires_at == wanted.ends


def test_a_name_that_is_not_utf_8_does_not_hide_the_expiry():
    client, intermediate, _ = chain()
    pasted = ""
    for each in (client, intermediate):
        der = each.certificate.public_bytes(serialization.Encoding.DER)
        pasted += ssl.DER_cert_to_PEM_cert(der.replace(b"\x0c\x14Zw", b"\x14\x14Z\xf6"))  # As Latin-1.
    assert certificates.described(pasted, None)[0].expires_at == intermediate.ends
    assert certificates.short_lived_issuers(pasted, None)[0].expires_at == intermediate.ends


def test_authorities_that_sign_each_other_have_an_end():
    first = issue("first", 50)
    second = issue("second", 20, first)
    crossed = issue("first", 30, second, first.key)
    assert certificates.described(None, pem(crossed, second))[0].expires_at == second.ends


@ONE_DATABASE
def test_a_chain_in_any_order_is_put_in_order_and_works(customer, authority):
    client, _, root = ordered = chain(intermediate_days=200)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=pem(root))
    context.verify_mode = ssl.CERT_REQUIRED
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with Sink(context) as server:
        endpoint, ca = customer.endpoint(hook := server.hook()), {"ca": authority.cert_pem.bytes().decode()}
        for pasted in itertools.permutations(ordered):
            changed = customer.change(endpoint, tls=tls(client, *pasted) | ca)
            assert changed["tls"]["certificate"] == pem(*ordered)
        customer.emit()
        assert hook.wait()[0].client == "client.example"
