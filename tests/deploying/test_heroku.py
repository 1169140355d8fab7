"""Heroku's Redis. test_commands.py runs the Procfile, and scripts/check-install the requirements."""

import pytest
import trustme

from tests.support.processes import free_port
from tests.support.servers import Redis
from tests.support.stack import Stack


@pytest.mark.slow
def test_a_self_signed_redis_is_refused_until_a_setting_trusts_it(sink, tmp_path):
    port, pem = free_port(), tmp_path / "redis.pem"
    trustme.CA().issue_cert("another-name.example").private_key_and_cert_chain_pem.write_to_path(pem)
    tls = ["--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no"]
    (tmp_path / "tls").mkdir()
    with (
        Redis(tmp_path / "tls", *tls),
        Stack(f"sqlite:///{tmp_path}/test.db", tmp_path, REDIS_URL=f"rediss://127.0.0.1:{port}") as stack,
    ):
        customer, hook, [strict] = stack.customer(), sink.hook(), stack.workers
        customer.endpoint(hook)
        event = customer.emit()
        strict.wait_until(lambda: "set DISPATCHER_REDIS_TLS_VERIFY=false" in strict.output)
        assert hook.requests == []

        stack.add_workers(DISPATCHER_REDIS_TLS_VERIFY="false")
        customer.delivery(event, status="succeeded")
