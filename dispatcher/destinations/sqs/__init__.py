"""Amazon SQS, with standard and FIFO queues."""

import re

from dispatcher.common.errors import Invalid
from dispatcher.contract import urls
from dispatcher.destinations import aws
from dispatcher.destinations.interface import Kind

_EXAMPLE = "https://sqs.eu-west-1.amazonaws.com/123456789012/webhooks"


def _origins(url: str) -> list[urls.Origin]:
    if not (url.lower().startswith("http") and re.fullmatch(r"(/[\w.-]+)+", urls.parse(url).path)):
        raise Invalid(f"must be the queue's URL, not its name or ARN, such as {_EXAMPLE}.", field="url")
    return [urls.parse(url).origin]


KIND = Kind(
    title="Amazon SQS",
    summary="We send each event to your queue, standard or FIFO.",
    sender=f"{__name__}.destination:Sqs",
    origins=_origins,
    example_url=_EXAMPLE,
    url_hint="The queue's URL. The key needs `sqs:SendMessage` on it.",
    fields=aws.FIELDS,
    needs=aws.NEEDS,
    consumer_values=lambda url, login: {
        "url": url,
        "server": aws.server_of(url),
        "region": aws.region_of(url, login),
    },
)
