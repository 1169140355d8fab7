"""Lists what an account can hold that an import does not copy."""

from collections.abc import Iterator
from urllib.parse import quote

from dispatcher.operations.svix.importing.account import Account
from dispatcher.operations.svix.importing.steps import Source, Step

_OF_ACCOUNT = {
    "/connector": ("connector", "There are no connectors here. Endpoints that were made from it are copied."),
    "/stream": ("stream", "There are no streams here, so it stays at Svix with its sinks."),
    "/stream/event-type": ("stream event type", "There are no streams here."),
    "/ingest/api/v1/source": (
        "ingest source",
        "It stays at Svix with its endpoints. See `dispatcher receive`.",
    ),
}
# Svix's kinds of destination, and the nearest here.
_NEAREST = {
    "fifoEndpoint": "an `ordered` endpoint",
    "pollingEndpoint": "an endpoint of the kind `poll`",
    "amazonS3": "an endpoint of the kind `s3`",
    "sqs": "an endpoint of the kind `sqs`",
    "rabbitMq": "an endpoint of the kind `amqp`",
}
_ON_BY_DEFAULT = {"disableEndpointOnFailure", "enforceHttps", "showUseSvixPlay"}


def of_account(account: Account) -> Iterator[Step]:
    for path, (kind, reason) in _OF_ACCOUNT.items():
        for each in account.optional_list(path):
            yield Step(kind, _name(each), False, [f"It was not copied. {reason}"])
    settings = account.optional("/management/environment-settings") or {}
    if chosen := [name for name, value in settings.items() if bool(value) != (name in _ON_BY_DEFAULT)]:
        yield Step("settings", "of the account", False, [f"These were not copied: {', '.join(chosen)}."])


def of_application(account: Account, app_id: str, owner: str) -> Iterator[Step]:
    for each in account.optional_list(f"/app/{app_id}", "/destination"):
        kind = each.get("type", "unknown")
        remedy = (
            f"The nearest here is {_NEAREST[kind]}." if kind in _NEAREST else "There is none like it here."
        )
        gap = f"This `{kind}` was not copied, so it gets nothing that is sent here. {remedy}"
        yield Step("destination", f"{_name(each)} of {owner}", False, [gap])
    for each in account.optional_list(f"/app/{app_id}", "/integration"):
        gap = "It was not copied, so its key does not work here. Give it a key with the scope `customer`."
        yield Step("integration", f"{_name(each)} of {owner}", False, [gap])


def of_event_type(account: Account, name: str) -> Iterator[str]:
    if (account.optional(f"/event-type/{quote(name, safe='')}", "/retry-schedule") or {}).get(
        "retrySchedule"
    ):
        yield "Its own retry schedule was not copied. All types share one here."


def unread(account: Account) -> Iterator[Step]:
    """Once for each route, since a plan that lacks a feature refuses it everywhere."""
    for route, refusal in sorted(account.refused.items()):
        yield Step("route", route, False, [f"{refusal} Check at Svix that nothing there is in use."])


def _name(source: Source) -> str:
    label = source.get("uid") or source.get("name")
    return (
        " ".join(filter(None, [source.get("id"), label and f"({label})"])) if "id" in source else str(label)
    )
