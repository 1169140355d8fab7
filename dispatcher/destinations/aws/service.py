"""Botocore signs a request, and our guarded transport sends it.

No botocore session is ever made, so nothing can look for this machine's own credentials.
"""

import html
import re
from abc import ABC, abstractmethod

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from dispatcher.contract import urls
from dispatcher.contract.inputs import MASK
from dispatcher.destinations import aws, rejections
from dispatcher.destinations.http.destination import Http
from dispatcher.destinations.http.request import USUAL_HEADERS, Request
from dispatcher.destinations.http.transport import Reply
from dispatcher.destinations.interface import Message
from dispatcher.destinations.outcomes import Outcome
from dispatcher.destinations.trust import Identity

# Errors come as JSON or as XML.
_CODE = re.compile(r'"__type" *: *"(?:[^"#]{0,100}#)?([\w.]{1,100})|<Code>([\w.]{1,100})')
_WORDS = re.compile(r'"[Mm]essage" *: *"((?:[^"\\]|\\.){0,300})|<Message>([^<]{0,300})')
# The first that matches an error's code and words.
_MEANINGS = {
    rejections.OTHER: "RequestTimeTooSkewed|Signature expired",  # Our clock, and not their key.
    rejections.TOO_LARGE: "EntityTooLarge|must be shorter than|^413 ",
    rejections.MESSAGE: "InvalidMessageContents|MetadataTooLarge",
    rejections.CREDENTIALS: "InvalidAccessKeyId|InvalidClientTokenId|UnrecognizedClient|Signature|^401 ",
    rejections.NOT_FOUND: "NoSuchBucket|InvalidBucketName|QueueDoesNotExist|NonExistentQueue|^404 ",
    rejections.THROTTLED: "Throttl|SlowDown|OverLimit|^429 ",
    rejections.NOT_PERMITTED: "AccessDenied|^403 ",
}


class Service(Http, ABC):
    name: str
    place: str
    signer = SigV4Auth

    @abstractmethod
    def request(self, message: Message) -> tuple[str, str, dict[str, str], bytes]:
        """The method, path, headers and body."""

    @abstractmethod
    def confirms(self, reply: Reply, message: Message) -> bool:
        """Any web server could respond with 200."""

    def build_request(self, message: Message) -> Request:
        secrets, server = message.credentials, aws.server_of(message.url)
        method, path, headers, body = self.request(message)
        request = AWSRequest(method, server + path, headers | {"host": server.partition("//")[2]}, body)
        keys = Credentials(secrets.login["access_key_id"], secrets.login_secrets["secret_access_key"])
        self.signer(keys, self.name, aws.region_of(message.url, secrets.login)).add_auth(request)
        target = urls.Target(urls.parse(message.url).origin, path)
        logged = {**message.attributes, "authorization": MASK}
        identity = Identity.of(message.endpoint_id, secrets.tls)
        return Request(target, USUAL_HEADERS | dict(request.headers.items()), body, logged, method, identity)

    def outcome_of(self, reply: Reply, message: Message) -> Outcome:
        if reply.status == 200 and self.confirms(reply, message):
            return Outcome("succeeded")
        parts = [found[1] or found[2] for each in (_CODE, _WORDS) if (found := each.search(reply.body))]
        reason = f"{reply.status} {html.unescape(': '.join(filter(None, parts)))}"
        code = next((code for code, words in _MEANINGS.items() if re.search(words, reason)), rejections.OTHER)
        return rejections.outcome(code, self.place, reason.strip())
