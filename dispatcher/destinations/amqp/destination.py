"""Publishes persistent, mandatory messages, each of which the broker must confirm."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from pamqp import commands, frame
from pamqp.body import ContentBody
from pamqp.header import ContentHeader, ProtocolHeader
from pamqp.heartbeat import Heartbeat

from dispatcher.destinations import rejections
from dispatcher.destinations.amqp import Address, address_of
from dispatcher.destinations.brokers.broker import Broker, Rejected, confirmed
from dispatcher.destinations.brokers.wire import ProtocolError, Wire, decoding
from dispatcher.destinations.interface import Message
from dispatcher.destinations.outcomes import Outcome
from dispatcher.destinations.sockets import Dialer

T = TypeVar("T")
Basic, Channel, Connection = commands.Basic, commands.Channel, commands.Connection

_CHANNEL = 1
_PERSISTENT = 2
_HEARTBEAT_SECONDS, _UNBLOCKING_SECONDS = 60, 0.1
_SURELY_SMALL = 32 << 10
_FRAME_HEAD, _FRAME_END = 7, 1
_SMALLEST_FRAME, _LARGEST_FRAME = 4096, 128 << 10
# Without these, RabbitMQ hangs up on a wrong password, and just stops reading when its disk is full.
_CLIENT: dict[str, Any] = {
    "product": "webhook-dispatcher",
    "capabilities": {"authentication_failure_close": True, "connection.blocked": True},
}


class _Client:
    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self._wire: Wire | None = None
        self._frame_size, self._published = _LARGEST_FRAME, 0
        self._blocked_reason = ""

    def publish(self, messages: Sequence[Message]) -> Iterator[tuple[str, Outcome]]:
        address = address_of(messages[0].url)
        if self._wire is None:
            self._open(address, messages[0])
        assert self._wire
        while self._blocked_reason and self._wire.is_readable_within(_UNBLOCKING_SECONDS):
            self._receive()
        # One that is too large closes the channel, and those before it would then be sent twice.
        yield from self._publish(address, [each for each in messages if len(each.body) <= _SURELY_SMALL])
        for large in (each for each in messages if len(each.body) > _SURELY_SMALL):
            yield from self._publish(address, [large])

    def _publish(self, address: Address, messages: Sequence[Message]) -> Iterator[tuple[str, Outcome]]:
        # A blocked broker would keep whatever is written, and take it later.
        if self._blocked_reason or not messages:
            yield from (
                (each.event_id, rejections.outcome(rejections.THROTTLED, "broker", self._blocked_reason))
                for each in messages
            )
            return
        self._send(_CHANNEL, *(each for message in messages for each in self._frames(address, message)))
        unconfirmed = {self._published + 1 + index: each.event_id for index, each in enumerate(messages)}
        self._published += len(messages)
        returned = set()
        while unconfirmed:
            response = self._receive()
            if self._blocked_reason:
                reason = f"{self._blocked_reason}; this message may still arrive"
                yield from (
                    (each, rejections.outcome(rejections.THROTTLED, "broker", reason))
                    for each in unconfirmed.values()
                )
                return
            if isinstance(response, ContentHeader):  # Of a message that comes back, before its confirmation.
                returned.add(response.properties.message_id)
            elif isinstance(response, Basic.Ack | Basic.Nack):
                last = response.delivery_tag
                for tag in [
                    each for each in unconfirmed if each == last or (response.multiple and each < last)
                ]:
                    event_id = unconfirmed.pop(tag)
                    yield event_id, _outcome(response, is_returned=event_id in returned)

    def close(self) -> None:
        if self._wire:
            self._wire.close(close_frame=frame.marshal(Connection.Close(200, "", 0, 0), 0))

    def _open(self, address: Address, message: Message) -> None:
        secrets = message.credentials
        self._wire = Wire(address.origin, self._dialer)
        self._send(0, ProtocolHeader())
        self._expect(Connection.Start)
        self._send(
            0,
            Connection.StartOk(
                _CLIENT, response=f"\0{secrets.login['username']}\0{secrets.login_secrets['password']}"
            ),
        )
        offered = self._expect(Connection.Tune).frame_max or _LARGEST_FRAME
        self._frame_size = min(max(offered, _SMALLEST_FRAME), _LARGEST_FRAME)
        # We send no heartbeats, since we close an idle connection sooner. A blocked broker reads nothing,
        # and learns that we have closed only when its own heartbeat fails.
        self._send(
            0,
            Connection.TuneOk(_CHANNEL, self._frame_size, _HEARTBEAT_SECONDS),
            Connection.Open(address.vhost),
        )
        self._expect(Connection.OpenOk)
        self._send(_CHANNEL, Channel.Open(), commands.Confirm.Select())
        self._expect(Channel.OpenOk)
        self._expect(commands.Confirm.SelectOk)

    def _frames(self, address: Address, message: Message) -> Iterator[Any]:
        body, step = message.body, self._frame_size - _FRAME_HEAD - _FRAME_END
        properties = Basic.Properties(
            content_type=message.content_type,
            headers=dict(message.headers),
            delivery_mode=_PERSISTENT,
            message_id=message.event_id,
            message_type=message.event_type,
        )
        yield Basic.Publish(0, address.exchange, address.routing_key or message.event_type, mandatory=True)
        yield ContentHeader(0, len(body), properties)
        yield from (ContentBody(body[start : start + step]) for start in range(0, len(body), step))

    def _send(self, channel: int, *frames: Any) -> None:
        assert self._wire
        self._wire.send(b"".join(frame.marshal(each, channel) for each in frames))

    def _expect(self, kind: type[T]) -> T:
        while isinstance(response := self._receive(), Heartbeat):
            pass
        if not isinstance(response, kind):
            raise ProtocolError
        return response

    def _receive(self) -> Any:
        assert self._wire
        head = self._wire.read(_FRAME_HEAD)
        rest = self._wire.read((frame.frame_parts(head)[2] or 0) + _FRAME_END)
        with decoding():
            response = frame.unmarshal(head + rest)[2]
        if isinstance(response, Connection.Close | Channel.Close):
            raise _rejection(response)
        if isinstance(response, Connection.Blocked | Connection.Unblocked):
            self._blocked_reason = (
                (response.reason or "blocked") if isinstance(response, Connection.Blocked) else ""
            )
        return response


def _outcome(response: Any, *, is_returned: bool) -> Outcome:
    if is_returned:
        return rejections.outcome(rejections.UNROUTABLE, "exchange", "")
    if isinstance(response, Basic.Nack):
        return rejections.outcome(rejections.THROTTLED, "queue", "the broker rejected the message")
    return confirmed("The broker confirmed it.")


def _rejection(closing: Any) -> Rejected:
    reason = str(closing.reply_text)
    match closing.reply_code, isinstance(closing, Connection.Close):
        case 403, True:
            return Rejected(rejections.CREDENTIALS, "broker", reason)
        case 530, True:
            return Rejected(
                rejections.NOT_FOUND if "not found" in reason else rejections.NOT_PERMITTED,
                "virtual host",
                reason,
            )
        case 403, False:
            return Rejected(rejections.NOT_PERMITTED, "exchange", reason)
        case 404, False:
            return Rejected(rejections.NOT_FOUND, "exchange", reason)
        case ((311 | 406), _) if "larger" in reason or closing.reply_code == 311:
            return Rejected(rejections.TOO_LARGE, "broker", reason)
    return Rejected(rejections.OTHER, "broker", reason, may_be_stale=closing.reply_code == 320)


class Amqp(Broker):
    client, method, protocol = _Client, "PUBLISH", "AMQP 0-9-1"
