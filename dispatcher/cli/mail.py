import click

from dispatcher.common import clock, ids, tokens
from dispatcher.common.encryption import Encryptor
from dispatcher.common.errors import Misconfigured
from dispatcher.common.settings import Settings
from dispatcher.contract import addresses, documents
from dispatcher.contract.administration import AlertEmails
from dispatcher.engine import smtp
from dispatcher.engine.alert_rules import Alert
from dispatcher.operations.customers.customer_settings import Subscription
from dispatcher.worker.email import composing


@click.group()
def mail() -> None:
    """Check the e-mails that tell customers about their endpoints."""


@mail.command()
@click.argument("address")
def test(address: str) -> None:
    """Send ADDRESS a sample e-mail now, and report the mail server's response."""
    settings = Settings.from_env()
    if not settings.smtp_url:
        raise Misconfigured("is not set, so no e-mail is sent.", field="DISPATCHER_SMTP_URL")
    address = addresses.read_one(address, "ADDRESS")
    documents.convert({"alert_emails": [address]}, AlertEmails)
    alert = Alert(
        kind="failing",
        since=clock.after(-600),
        at=clock.now(),
        cause="http_503",
        endpoint="ep_sample",
        host="example.com",
        description="Only a sample: nothing is broken",
    )
    # Under a key of its own, so that the sample's link unsubscribes nobody.
    encryptor, recipient = Encryptor([tokens.new("sample")]), Subscription("sample", address)
    message = composing.compose(settings, encryptor, ids.new("ltr"), recipient, "a sample customer", [alert])
    with smtp.connected(settings) as server:
        smtp.send(server, settings, address, message)
    click.echo(f"The mail server took an e-mail for {address}.")
