"""The query strings of Svix's API."""

from datetime import datetime, timedelta
from enum import IntEnum
from typing import Annotated, Any, Literal

from msgspec import Meta

from dispatcher.contract.fields import Channel, Line, Time
from dispatcher.contract.inputs import Input

StatusClass = Literal[0, 100, 200, 300, 400, 500]


class Status(IntEnum):
    SUCCESS = 0
    PENDING = 1
    FAIL = 2
    SENDING = 3
    CANCELED = 4


class ListQuery(Input, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=250)] = 50
    iterator: Annotated[str, Meta(max_length=1000)] | None = None


class OrderedQuery(ListQuery, kw_only=True):
    order: Literal["ascending", "descending"] | None = None


class ApplicationQuery(OrderedQuery, kw_only=True):
    exclude_apps_with_no_endpoints: bool = False
    exclude_apps_with_disabled_endpoints: bool = False
    exclude_apps_with_svix_play_endpoints: bool = False


class Creation(Input, kw_only=True):
    get_if_exists: bool = False


class EventTypeQuery(OrderedQuery, kw_only=True):
    include_archived: bool = False
    with_content: bool = False


class Deletion(Input, kw_only=True):
    expunge: bool = False


class Content(Input, kw_only=True):
    with_content: bool = True


class MessageQuery(ListQuery, kw_only=True):
    with_content: bool = True
    channel: Channel | None = None
    tag: Line | None = None
    before: Time | None = None
    after: Time | None = None
    event_types: Annotated[list[Line], Meta(max_length=500)] | None = None

    @property
    def since(self) -> datetime | None:
        return self.after and self.after + timedelta(microseconds=1)

    def filters(self) -> dict[str, Any]:
        """As our own lists of events and deliveries take them."""
        return {"reference": self.tag, "channel": self.channel, "since": self.since, "until": self.before}


class Statuses(Input, kw_only=True):
    expanded_statuses: bool = False


class AttemptedQuery(MessageQuery, kw_only=True):
    status: Status | None = None
    expanded_statuses: bool = False


class AttemptQuery(AttemptedQuery, kw_only=True):
    status_code_class: StatusClass | None = None
    with_msg: bool = False


class MessageAttemptQuery(AttemptQuery, kw_only=True):
    endpoint_id: Line | None = None


class Period(Input, kw_only=True):
    since: Time | None = None
    until: Time | None = None


class TaskQuery(OrderedQuery, kw_only=True):
    status: Literal["running", "finished", "failed"] | None = None
    task: Line | None = None
