"""The built-in schemes, by name."""

from dispatcher.common.errors import Misconfigured
from dispatcher.receiver.schemes.base import Scheme
from dispatcher.receiver.schemes.github import GitHub
from dispatcher.receiver.schemes.shopify import Shopify
from dispatcher.receiver.schemes.slack import Slack
from dispatcher.receiver.schemes.standard import Standard, Svix
from dispatcher.receiver.schemes.stripe import Stripe
from dispatcher.receiver.schemes.twilio import Twilio

SCHEMES: dict[str, Scheme] = {
    "standard": Standard(),
    "svix": Svix(),
    "clerk": Svix(),
    "stripe": Stripe(),
    "github": GitHub(),
    "shopify": Shopify(),
    "twilio": Twilio(),
    "slack": Slack(),
}


def resolve(scheme: str | Scheme) -> Scheme:
    if isinstance(scheme, Scheme):
        return scheme
    if found := SCHEMES.get(str(scheme).strip().lower()):
        return found
    raise Misconfigured(f"{scheme!r} is not a scheme. Use one of {', '.join(SCHEMES)}, or a Scheme instance.")
