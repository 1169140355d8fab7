"""What SQS and S3 share."""

import re
from collections.abc import Mapping

from dispatcher.contract import urls
from dispatcher.destinations.interface import Field

FIELDS = (
    Field(
        "access_key_id",
        "Access key id",
        "Of a user that may write there and nowhere else.",
        is_required=True,
        pattern=r"[!-~]+",
    ),
    Field("secret_access_key", "Secret access key", is_secret=True, is_required=True),
    Field(
        "region",
        "Region",
        "Such as `eu-west-1`. Optional if the URL's host names it.",
        pattern=r"[A-Za-z0-9_-]+",
    ),
)
NEEDS = ("aws", "botocore")
_REGION = re.compile(r"(?:^|\.)(?:s3|sqs)(?:-fips)?(?:\.dualstack)?[.-]([a-z]{2,4}(?:-[a-z]+)+-\d+)\.")


def region_of(url: str, login: Mapping[str, str]) -> str:
    named = _REGION.search(urls.parse(url).origin.host)
    return login.get("region") or (named[1] if named else "us-east-1")


def server_of(url: str) -> str:
    """Its start, up to the path, as it is signed."""
    scheme, host, port = urls.parse(url).origin
    is_usual = (scheme, port) in (("https", 443), ("http", 80))
    return f"{scheme}://{urls.bracketed(host)}{'' if is_usual else f':{port}'}"
