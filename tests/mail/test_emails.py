"""E-mails, from real workers to a real SMTP server."""

import re
import socket
from datetime import timedelta

import pytest
import requests
import trustme

from dispatcher.common import clock, ids
from dispatcher.common.errors import Misconfigured
from dispatcher.common.settings import Settings
from dispatcher.db.tables import alerts, letters
from dispatcher.operations.endpoints import certificate_warnings
from tests.mail.steps import listen, rows, send, wait_until_sent
from tests.pages.visitors import Visitor, hidden_fields, portal_link, words
from tests.support.api import Customer
from tests.support.mailbox import Mailbox
from tests.support.processes import environment, free_port, run_cli
from tests.support.sink import Answer
from tests.support.waiting import wait_for


def make_due(stack, customer):
    with stack.services.database.write() as connection:
        connection.execute(alerts.update().filter_by(customer_id=customer.id).values(due_at=clock.now()))


def subjects(found):
    return [re.sub(r".*endpoints? (at \S+ )?", "", each["Subject"]) for each in found]


@pytest.mark.slow
def test_an_incident_makes_one_email_and_its_end_another(mailing, mailbox, acme, sink):
    hook = sink.hook(Answer(302, headers={"location": "/login?session=echoed-token"}))
    url = hook.url.replace("//", "//ann:url-password@") + "/path-token?key=query-token"
    endpoint = acme.endpoint(hook, url=url, description="<b>Billing</b>", headers={"X-Key": "header-token"})
    listen(acme, acme.address, f"second-{acme.address}")
    acme.emit_many(60)
    mailbox.wait(acme.address)
    wait_until_sent(mailing, acme)
    [email], [second] = mailbox.to(acme.address), mailbox.to(f"second-{acme.address}")

    assert email.by_starttls
    assert email["Subject"] == f"Lémon & Co: Your webhook endpoint at 127.0.0.1:{sink.server_port} is failing"
    assert email["From"] == "Lémon & Co <hooks@shop.example>"
    since = acme.reread(endpoint)["failing_since"][:16].replace("T", " ")
    for said in (
        endpoint["id"],
        "answered with a redirect",
        f"{since} UTC",
        "URL is the final one",
        f"example/{acme.id}/webhooks",
    ):
        assert (said in email.text, said in email.html) == (True, True), said
    assert "#00aa77" in email.html
    assert "&lt;b&gt;Billing" in email.html
    assert "Acme &lt;Ltd&gt;" in email.html
    private = ("url-password", "path-token", "query-token", "header-token", "echoed-token", "whsec_", "dpl_")
    assert [each for each in private if each in email.text + email.html] == []
    assert f"List-Unsubscribe: <{mailing.url}/portal/unsubscribe?token=".encode() in email.raw
    assert email["List-Unsubscribe"] != second["List-Unsubscribe"]

    hook.answer(200)
    send(acme, 20)
    wait_until_sent(mailing, acme)
    assert subjects(mailbox.to(acme.address)) == ["is failing", "has recovered"]
    assert len(acme.api.every("/v1/audit-log", customer=acme.id, action="letter.sent")) == 4


@pytest.mark.slow
def test_endpoints_disabled_together_share_an_email_and_a_repaired_one_is_reported(
    mailing, mailbox, acme, sink
):
    first, *_ = [acme.endpoint(sink.hook(410)) for _ in range(3)]
    send(acme)
    wait_until_sent(mailing, acme)
    assert sum(each.text.count("It answered 410 Gone.") for each in mailbox.to(acme.address)) == 3
    # A busy machine may have recorded them apart, so they are made due again in one commit.
    mailbox.letters.clear()
    make_due(mailing, acme)
    [email] = mailbox.wait(acme.address)
    assert email["Subject"].endswith("3 of your webhook endpoints were disabled")
    assert email.text.count("It answered 410 Gone.") == 3

    acme.change(first, url=sink.hook().url, status="active")
    send(acme)
    assert subjects(mailbox.wait(acme.address, 2))[1:] == ["has recovered"]


def test_a_recovery_is_reported_at_the_first_success_however_many_deliveries_wait(
    mailing, mailbox, acme, sink
):
    endpoint = acme.endpoint(sink.hook(400))
    send(acme, 5)
    mailbox.wait(acme.address)
    # Only the first of them is sent during the test.
    acme.change(endpoint, status="paused", rate_limit=0.001)
    acme.emit_many(60)
    acme.change(endpoint, url=sink.hook().url, status="active")
    wait_for(lambda: acme.deliveries(status="succeeded"))
    assert subjects(mailbox.wait(acme.address, 2)) == ["is failing", "has recovered"]
    assert len(acme.deliveries(status="pending")) > 50


@pytest.mark.slow
def test_a_changed_endpoint_has_not_recovered_until_it_takes_an_old_delivery(mailing, mailbox, acme, sink):
    endpoint = acme.endpoint(sink.hook(410))
    oldest = acme.delivery(acme.emit(), status="failed")
    mailbox.wait(acme.address)
    acme.emit_many(60)
    acme.change(endpoint, url=sink.hook(400, 200).url, status="active")
    send(acme)
    wait_until_sent(mailing, acme)
    assert subjects(mailbox.to(acme.address)) == ["was disabled"]
    acme.api.post(f"/v1/deliveries/{oldest['id']}/resend")
    assert subjects(mailbox.wait(acme.address, 2)) == ["was disabled", "has recovered"]


def list_for_alerts(customer, *addresses):
    customer.api.call("PUT", f"/v1/customers/{customer.id}/alert-emails", {"alert_emails": addresses})


@pytest.mark.slow
def test_an_address_added_during_an_outage_is_reported_and_the_others_not_again(mailing, mailbox, sink):
    customer = mailing.customer()
    first, second, late = (f"{name}-{customer.id}@acme.example" for name in ("first", "second", "late"))
    customer.endpoint(hook := sink.hook(404))
    customer.endpoint(sink.hook())
    customer.change(customer.endpoint(sink.hook()), status="disabled")
    send(customer, 5)
    wait_until_sent(mailing, customer)
    for addresses in ([first], [first, second], [second, first]):
        list_for_alerts(customer, *addresses)
        wait_until_sent(mailing, customer)
    assert [subjects(mailbox.to(each)) for each in (first, second)] == [["is failing"]] * 2
    assert "It answered 404" in mailbox.to(first)[0].text

    hook.answer(200)
    send(customer)
    wait_until_sent(mailing, customer)
    list_for_alerts(customer, first, second, late)
    wait_until_sent(mailing, customer)
    assert (subjects(mailbox.to(second)), mailbox.to(late)) == (["is failing", "has recovered"], [])


def test_an_address_added_while_a_changed_endpoint_still_fails_is_reported(mailing, mailbox, acme, sink):
    early, late = f"early-{acme.address}", f"late-{acme.address}"
    endpoint = acme.endpoint(sink.hook(404))
    send(acme, 5)
    wait_until_sent(mailing, acme)
    acme.change(endpoint, url=sink.hook(400).url)
    list_for_alerts(acme, early)
    send(acme, 2)
    list_for_alerts(acme, early, late)
    wait_until_sent(mailing, acme)
    assert (mailbox.to(early), subjects(mailbox.to(late))) == ([], ["is failing"])
    assert "It answered 404" not in mailbox.to(late)[0].text


@pytest.mark.slow
def test_an_address_that_is_removed_and_added_again_gets_an_incident_once(mailing, mailbox, acme, sink):
    both = acme.address, f"added-{acme.address}"
    endpoint = acme.endpoint(sink.hook(410, 200, 410))
    send(acme)
    wait_until_sent(mailing, acme)
    for addresses in (both, (), both):
        list_for_alerts(acme, *addresses)
        wait_until_sent(mailing, acme)
    assert [subjects(mailbox.to(each)) for each in both] == [["was disabled"]] * 2

    list_for_alerts(acme)
    acme.change(endpoint, status="active")
    for _ in ("recovers", "breaks again"):
        send(acme)
    wait_until_sent(mailing, acme)
    assert "acme.example" not in str(rows(mailing, alerts, acme))
    list_for_alerts(acme, *both)
    wait_until_sent(mailing, acme)
    assert [subjects(mailbox.to(each)) for each in both] == [["was disabled"] * 2] * 2


@pytest.mark.slow
def test_an_outage_from_before_the_mail_server_is_reported_and_so_is_its_end(mailing, mailbox, sink):
    customer = mailing.customer()
    address, endpoint = f"{customer.id}@acme.example", customer.endpoint(sink.hook(410, 200))
    send(customer)
    with mailing.services.database.write() as connection:
        connection.execute(alerts.delete().filter_by(customer_id=customer.id))
    listen(customer, address)
    wait_until_sent(mailing, customer)
    assert subjects(mailbox.to(address)) == ["was disabled"]
    customer.change(endpoint, status="active")
    send(customer)
    assert subjects(mailbox.wait(address, 2)) == ["was disabled", "has recovered"]


def test_settings_says_what_triggers_an_email_by_this_installations_figures(mailing, acme):
    mailing.api.call("PUT", f"/v1/customers/{acme.id}", {"retention_days": 4})
    portal = Visitor(mailing)
    portal.open(portal_link(acme))
    said = words(portal.get("settings"))
    for wanted in (
        "5 different deliveries fail in a row",
        "every attempt has failed for 45 minutes",
        "every attempt has failed for 90 minutes",
        "within 90 seconds of recovering",
        "14 days before",
        "2 days before",
    ):
        assert wanted in said
    assert "letter" not in said


def test_an_email_about_a_bucket_or_a_broker_says_which_and_how_to_repair_it(mailing, mailbox, acme, sink):
    bucket = sink.hook(Answer(403, b"<Code>InvalidAccessKeyId</Code>"))
    key = {"access_key_id": "AKIAEXAMPLEEXAMPLE12", "secret_access_key": "aws-secret", "region": "us-east-1"}
    acme.endpoint(bucket, kind="s3", credentials=key)
    first, second = free_port(), free_port()
    acme.endpoint(f"kafka://127.0.0.1:{first},127.0.0.1:{second}/topic", kind="kafka")
    acme.emit_many(10)

    def told():
        return "".join(each.text for each in mailbox.to(acme.address))

    wait_for(lambda: told().count("What to do") == 2)
    for said in ("Kind: S3", "Give the endpoint new credentials", "Kind: Kafka", f":{first} is failing"):
        assert said in told()
    assert [each for each in ("your server", "aws-secret", key["access_key_id"]) if each in told()] == []


@pytest.mark.slow
def test_a_flapping_endpoint_is_summarised(mailing, mailbox, acme, sink):
    acme.endpoint(hook := sink.hook())
    for outage in range(4):
        for status, count in ((400, 5), (200, 1)):
            hook.answer(status)
            send(acme, count)
            if outage == 0:
                wait_until_sent(mailing, acme)
    [waiting] = rows(mailing, alerts, acme)
    assert waiting.due_at > clock.after(30)
    make_due(mailing, acme)
    told = mailbox.wait(acme.address, 3)
    assert subjects(told) == ["is failing", "has recovered", "keeps failing and recovering"]
    assert re.search("3 outages since .*Now: Working since", told[2].text, re.DOTALL)


def test_a_certificate_that_is_about_to_expire_is_reported_once(mailing, mailbox, acme):
    ends = clock.now() + timedelta(days=3)
    issued = trustme.CA().issue_cert("client.example", not_after=ends)
    tls = {
        "certificate": issued.cert_chain_pems[0].bytes().decode(),
        "key": issued.private_key_pem.bytes().decode(),
    }
    endpoint = acme.endpoint("https://hooks.loopback.test/", tls=tls)
    for _ in range(2):
        certificate_warnings.announce(mailing.services)
        wait_until_sent(mailing, acme)
        acme.change(endpoint, tls=None)
        acme.change(endpoint, tls=tls)
    [email] = mailbox.to(acme.address)
    assert email["Subject"].endswith("hooks.loopback.test needs a new certificate")
    assert f"Expires: {ends:%Y-%m-%d %H:%M} UTC" in email.text
    portal, place = Visitor(mailing), re.search(r"under (\w+) on the endpoint's page", email.text)[1]
    portal.open(portal_link(acme))
    assert f"<dt>{place}</dt>" in portal.get(f"endpoints/{endpoint['id']}").text


@pytest.mark.slow
def test_a_server_that_is_down_or_hangs_loses_no_email_and_delays_no_delivery(mailing, mailbox, acme, sink):
    acme.endpoint(hook := sink.hook(400))
    mailbox.stop()
    try:
        with socket.create_server(("127.0.0.1", mailbox.port)) as silent:
            send(acme, 5)
            silent.settimeout(40)
            with silent.accept()[0], silent.accept()[0]:  # Both workers wait for a greeting.
                hook.answer(200)
                send(acme, 20)
                assert len(acme.deliveries(status="succeeded")) == 20
        wait_for(lambda: len(rows(mailing, letters, acme)) == 2)
        assert "dispatcher_letters 2.0" in mailing.api.request("GET", "/metrics").text
        assert mailing.logged("mail_server_unavailable")
    finally:
        mailbox.start()
    wait_until_sent(mailing, acme)
    assert subjects(mailbox.to(acme.address)) == ["is failing", "has recovered"]


def test_a_rejected_address_holds_up_no_other_and_is_given_up_only_after_long(mailing, mailbox, acme, sink):
    greylisted, unknown = f"grey-{acme.address}", f"unknown-{acme.address}"
    mailbox.refusals |= {greylisted: "451 Try later", unknown: f"550 No user {unknown}"}
    listen(acme, greylisted, unknown, acme.address)
    acme.endpoint(sink.hook(410))
    send(acme)
    mailbox.wait(acme.address)
    wait_for(lambda: {greylisted, unknown} <= set(mailbox.refused))
    del mailbox.refusals[greylisted]
    mailbox.wait(greylisted)
    [_] = [row for row in rows(mailing, letters, acme) if row.address == unknown]
    with mailing.services.database.write() as connection:
        old = {"id": ids.floor("ltr", clock.after(-86400)), "due_at": clock.now()}
        connection.execute(letters.update().filter_by(address=unknown).values(old))
    [entry] = wait_for(lambda: acme.api.every("/v1/audit-log", customer=acme.id, action="letter.abandoned"))
    assert (entry["after"]["to"], "550 No user" in entry["after"]["reason"]) == (unknown, True)


def test_an_emails_link_unsubscribes_its_recipient_and_does_nothing_else(mailing, mailbox, acme, sink):
    listen(acme, acme.address, other := f"other-{acme.address}")
    acme.endpoint(sink.hook(410))
    send(acme)
    [email] = mailbox.wait(acme.address)
    link, recipient = email["List-Unsubscribe"].strip("<>"), Visitor(mailing)
    assert link in email.text

    def listed():
        return acme.api.get(f"/v1/customers/{acme.id}")["alert_emails"]

    assert acme.address in words(recipient.get(link.removeprefix(mailing.url)))
    assert "cut short" in words(recipient.get(link.removeprefix(mailing.url)[:-9], 404))
    assert listed() == [acme.address, other]
    for _ in range(2):
        assert "Unsubscribed" in words(requests.post(link, {"List-Unsubscribe": "One-Click"}, timeout=30))
    assert listed() == [other]
    recipient.get(f"/portal/{acme.id}/", 401)

    acme.endpoint(sink.hook(410))
    send(acme)
    wait_until_sent(mailing, acme)
    assert (len(mailbox.to(acme.address)), len(mailbox.to(other))) == (1, 2)
    acme.api.delete(f"/v1/customers/{acme.id}")
    assert "acme.example" not in str(acme.api.every("/v1/audit-log", customer=acme.id))
    assert requests.post(link, timeout=30).ok


def test_a_customer_sets_the_addresses_in_the_portal_or_with_their_key(mailing, acme):
    portal = Visitor(mailing)
    portal.open(portal_link(acme))
    form = hidden_fields(portal.get("settings"), "Save addresses")
    refused = portal.post("settings/alerts", 422, alert_emails="ann@acme.example\r\nbob", **form)
    assert "The address “bob”" in words(refused)
    typed = '"Lee, Ann" <Ann@acme.example>; ops@acme.example\r\nann@acme.example'
    for _ in range(2):
        assert "Settings saved" in words(portal.post("settings/alerts", alert_emails=typed, **form))
    assert acme.api.get(f"/v1/customers/{acme.id}")["alert_emails"] == [
        "ann@acme.example",
        "ops@acme.example",
    ]
    assert "have changed since" in words(portal.post("settings/alerts", 409, alert_emails="", **form))

    key, path = mailing.api_with("customer", acme.id), f"/v1/customers/{acme.id}/alert-emails"
    key.call("PUT", path, {"alert_emails": ["a@acme.example\r\nBcc: b@acme.example"]}, expect=422)
    assert key.call("PUT", path, {"alert_emails": []})["alert_emails"] == []


def test_without_a_mail_server_nothing_is_noted_or_offered(stack, customer, sink):
    listen(customer, "ann@acme.example")
    customer.endpoint(sink.hook(410))
    send(customer)
    assert rows(stack, alerts, customer) == []
    assert "/settings" not in Visitor(stack).open(portal_link(customer)).text


@pytest.mark.parametrize("scheme", ["smtp", "smtps"])
def test_the_command_sends_a_sample_by_each_other_scheme(tmp_path, scheme):
    with Mailbox(tmp_path, scheme) as server:
        run_cli("mail", "test", "ada@acme.example", env=environment(**server.settings), check=True)
    assert "Only a sample" in server.to("ada@acme.example")[0].text


def test_the_command_names_what_is_wrong_and_never_falls_back_to_plain_text(mailbox, tmp_path):
    url = mailbox.settings["DISPATCHER_SMTP_URL"]
    with Mailbox(tmp_path, "smtp") as plain:
        for change, said in [
            ({"DISPATCHER_SMTP_URL": url.replace("word", "wrong")}, "answered 535"),
            ({"DISPATCHER_SMTP_URL": url.replace(str(mailbox.port), str(plain.port))}, "STARTTLS"),
            ({"DISPATCHER_CA_BUNDLE": ""}, "certificate verify failed"),
        ]:
            ran = run_cli("mail", "test", "ada@acme.example", env=environment(**mailbox.settings | change))
            assert (ran.returncode, said in ran.stderr, "pass" in ran.stderr) == (1, True, False), ran.stderr
    assert mailbox.to("ada@acme.example") + plain.letters == []


@pytest.mark.parametrize(
    ("url", "author", "said"),
    [
        ("smtp://mail.example", "", "MAIL_FROM: is required"),
        ("smtp://mail.example", "Shop", "MAIL_FROM: must look like"),
        ("smtp://user:12/secret@mail.example", "a@shop.example", "%2F"),
        ("mail.example:25", "a@shop.example", "starts with smtp://"),
    ],
)
def test_bad_settings_are_rejected(url, author, said):
    with pytest.raises(Misconfigured, match=said):
        Settings.from_env({"DISPATCHER_SMTP_URL": url, "DISPATCHER_MAIL_FROM": author})


@pytest.mark.slow
def test_outside_live_email_needs_alerts_and_names_its_environment(mailing, mailbox, sink):
    quiet, loud = (Customer(mailing.api.new_environment(alerts=each), "acme") for each in (False, True))
    for customer in (quiet, loud):
        customer.address = f"{customer.api.environment}@acme.example"
        listen(customer, customer.address)
        customer.endpoint(sink.hook(410))
        send(customer)
        wait_until_sent(mailing, Customer(mailing.api, f"{customer.api.environment}~acme"))
    [email] = mailbox.wait(loud.address)
    assert mailbox.to(quiet.address) == []
    assert email["Subject"].startswith(f"Lémon & Co: [{loud.api.environment}] Your webhook endpoint")
    assert (
        f"https://shop.example/acme/webhooks?in={loud.api.environment}"
        in email.get_body(["plain"]).get_content()
    )
    page = Visitor(mailing).post(email["List-Unsubscribe"].strip("<>").removeprefix(mailing.url))
    assert f"This is the environment {loud.api.environment}" in words(page)
    assert loud.api.get("/v1/customers/acme")["alert_emails"] == []
