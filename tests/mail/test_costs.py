"""What e-mail adds to the recording of a success."""

from unittest.mock import Mock

import pytest

from dispatcher.worker import endpoint_health
from tests.support.costs import plan_of, watching

MAIL = {"DISPATCHER_SMTP_URL": "smtp://127.0.0.1", "DISPATCHER_MAIL_FROM": "hooks@shop.example"}


def lock_after_a_success(stack, connection, endpoint):
    success = Mock(outcome=Mock(is_success=True, disables=False))
    success.lease.delivery.endpoint_id = endpoint["id"]
    with watching(stack.services) as (statements, _):
        assert endpoint_health.lock(connection, stack.services.settings, [success]) == []
    return statements[-1]


def steps(plan):
    return [plan, *(step for below in plan.get("Plans", []) for step in steps(below))]


@pytest.mark.parametrize("backend", ["postgresql"], indirect=True)
def test_a_success_reads_only_its_own_endpoints_alert_state(start_stack, sink):
    """A connection keeps the plan that it made while there were none, however many there come to be."""
    stack = start_stack(workers=0, **MAIL)
    endpoint = stack.customer().endpoint(sink.hook())
    with stack.services.database.write() as connection:
        plan = plan_of(connection, *lock_after_a_success(stack, connection, endpoint))
    [reading] = [each for each in steps(plan) if each.get("Relation Name") == "webhook_alerts"]
    assert "endpoint_id = " in reading.get("Index Cond", ""), reading


def test_without_a_mail_server_a_success_reads_no_alert_state(stack, sink):
    endpoint = stack.customer().endpoint(sink.hook())
    with stack.services.database.write() as connection:
        assert "webhook_alerts" not in lock_after_a_success(stack, connection, endpoint)[0]
