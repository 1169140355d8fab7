"""A guarded connection to a broker, from which only so much is ever read."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import gevent

from dispatcher.common import pacing
from dispatcher.contract.urls import Origin
from dispatcher.destinations.sockets import Dialer

# Beyond what was sent, which a broker may return.
_MOST_BYTES_READ = 256 << 10
_READS_AT_ONCE = 500


class ProtocolError(Exception):
    """The other side does not speak the protocol."""


@contextmanager
def decoding() -> Iterator[None]:
    """A codec raises anything at all for a stranger's bytes."""
    try:
        yield
    except Exception as error:
        raise ProtocolError from error


class Wire:
    def __init__(self, origin: Origin, dialer: Dialer) -> None:
        self._socket = dialer.connect(origin)
        self._source = self._socket.makefile("rb")
        self._left = self._reads = 0
        self._writer: gevent.Greenlet[..., None] | None = None

    def send(self, data: bytes) -> None:
        """Writes in the background: a broker may say why it will not go on, and never read the rest."""
        if self._writer is not None:
            self._writer.join()
        self._left = _MOST_BYTES_READ + len(data)
        self._writer = gevent.spawn(self._write, data)

    def _write(self, data: bytes) -> None:
        with suppress(OSError):  # The next read meets the failure too, after what the broker sent.
            self._socket.sendall(data)

    def is_readable_within(self, seconds: float) -> bool:
        """Takes nothing, and leaves the connection usable, which a TimeoutError inside a read would not."""
        with gevent.Timeout(seconds, False):  # type: ignore[arg-type]
            self._source.peek(1)
            return True
        return False

    def read(self, count: int) -> bytes:
        if not 0 <= count <= self._left:
            raise ProtocolError
        self._left, self._reads = self._left - count, self._reads + 1
        if not self._reads % _READS_AT_ONCE:  # A peer that always has more never makes gevent switch.
            pacing.yield_in_order()
        if len(data := self._source.read(count)) < count:
            raise ConnectionResetError
        return data

    def close(self, close_frame: bytes = b"") -> None:
        if self._writer is None or self._writer.dead:
            with suppress(OSError):
                self._socket.setblocking(False)
                self._socket.send(close_frame)
        else:  # A closing frame would become part of the message that is half written.
            self._writer.kill(block=False)
        self._source.close()
        self._socket.close()
