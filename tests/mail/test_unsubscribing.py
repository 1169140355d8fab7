"""An unsubscribe holds until its recipient undoes it."""

import pytest
import requests

from dispatcher.db.tables import letters
from dispatcher.operations.customers.customer_settings import Subscription, unsubscribe_url
from tests.mail.steps import listen, lists, rows, send, wait_until_sent
from tests.pages.visitors import Visitor, hidden_fields, portal_link, words
from tests.support.waiting import wait_for


def leaving(stack, customer, address):
    url = unsubscribe_url(
        stack.services.settings, stack.services.encryptor, Subscription(customer.id, address)
    )
    return url.removeprefix(stack.url)


def unsubscribe(stack, customer, address):
    one_click = {"List-Unsubscribe": "One-Click"}
    assert requests.post(stack.url + leaving(stack, customer, address), one_click, timeout=30).ok


def incident(stack, customer, sink):
    customer.endpoint(sink.hook(410))
    send(customer)
    wait_until_sent(stack, customer)


@pytest.mark.slow
def test_listing_the_recipient_again_sends_nothing_until_they_undo_it(mailing, mailbox, acme, sink):
    unsubscribe(mailing, acme, acme.address)
    again = [acme.address.upper(), acme.address.replace("@", "+hooks@"), other := f"other-{acme.address}"]
    key = mailing.api_with("customer", acme.id)
    saved = key.call("PUT", f"/v1/customers/{acme.id}/alert-emails", {"alert_emails": again})
    incident(mailing, acme, sink)
    assert [each.recipients for each in mailbox.letters if acme.id in each.recipients[0]] == [[other]]
    assert (saved["alert_emails"], saved["unsubscribed_emails"]) == ([other], [acme.address, again[1]])

    recipient, link = Visitor(mailing), leaving(mailing, acme, acme.address)
    form = hidden_fields(recipient.get(link), "Subscribe again")
    for _ in range(2):
        assert "Subscribed again" in words(recipient.post(link, **form))
    wait_until_sent(mailing, acme)
    assert len(mailbox.to(acme.address)) == 1  # About the endpoint that is still disabled.
    incident(mailing, acme, sink)
    assert len(mailbox.to(acme.address)) == 2


@pytest.mark.parametrize(
    ("left", "same", "different"),
    [
        ("ann+a@acme.example", "ann+b+c@acme.example", "a.nn@acme.example"),
        ("ann.lee@gmail.com", "a.nnlee+x@googlemail.com", "ann.lee@gmail.example"),
        ("+1555@sms.example", "+1555@sms.example", "+1666@sms.example"),
    ],
)
def test_spellings_of_one_mailbox(mailing, acme, left, same, different):
    unsubscribe(mailing, acme, left)
    listen(acme, same, different)
    assert lists(acme) == ([different], [same])


def test_it_outlasts_an_empty_list_and_erasure_and_leaves_other_customers_alone(mailing, acme):
    listen(other := mailing.customer(), acme.address)
    unsubscribe(mailing, acme, acme.address)
    listen(acme)
    assert lists(acme) == ([], [])
    acme.api.delete(f"/v1/customers/{acme.id}")
    listen(acme, acme.address)
    assert (lists(acme), lists(other)) == (([], [acme.address]), ([acme.address], []))


def test_undoing_does_not_bring_back_an_address_that_the_customer_removed(mailing, acme):
    unsubscribe(mailing, acme, acme.address)
    listen(acme)
    page = Visitor(mailing).post(leaving(mailing, acme, acme.address), subscribe="true")
    assert "does not list" in words(page)
    assert lists(acme) == ([], [])


def test_a_waiting_email_stops_although_its_recipient_is_listed_again(mailing, mailbox, acme, sink):
    mailbox.refusals[acme.address] = "451 Try later"
    acme.endpoint(sink.hook(410))
    send(acme)
    wait_for(lambda: any(row.tries for row in rows(mailing, letters, acme)))
    unsubscribe(mailing, acme, acme.address)
    listen(acme, acme.address)
    waiting = rows(mailing, letters, acme)
    del mailbox.refusals[acme.address]
    assert waiting == []


def test_the_portal_says_who_has_unsubscribed_and_lets_only_them_undo_it(mailing, acme):
    unsubscribe(mailing, acme, acme.address)
    colleague, recipient = Visitor(mailing), Visitor(mailing)
    colleague.open(portal_link(acme, actor="bob@acme.example"))
    page = colleague.get("settings")
    assert f"{acme.address} has unsubscribed" in words(page)
    assert f"{acme.address}</textarea>" in page.text
    assert "Subscribe again" not in words(page)
    colleague.post("settings/subscribe")
    assert lists(acme) == ([], [acme.address])

    recipient.open(portal_link(acme, actor=acme.address, read_only=True))
    assert f"{acme.address} has unsubscribed" in words(recipient.get("settings"))
    recipient.open(portal_link(acme, actor=acme.address.upper()))
    assert "Subscribe again" in words(recipient.get("settings"))
    recipient.post("settings/subscribe")
    assert lists(acme) == ([acme.address], [])
