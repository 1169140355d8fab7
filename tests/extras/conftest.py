import ssl

import pytest
import trustme

from tests.pages.conftest import portal
from tests.support.sink import Sink

__all__ = ["portal"]


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture
def gate(authority):
    """A TLS server under a private authority, which demands a client certificate from the same."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    with Sink(context) as server:
        yield server


@pytest.fixture
def tls_of(authority):
    def settings(name="client.example", issuer=authority, **dates):
        issued = issuer.issue_cert(name, common_name=name, **dates)
        return {
            "certificate": b"".join(each.bytes() for each in issued.cert_chain_pems).decode(),
            "key": issued.private_key_pem.bytes().decode(),
            "ca": authority.cert_pem.bytes().decode(),
        }

    return settings
