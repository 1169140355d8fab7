"""One budget for all the request bodies in a web process, however many, large or slow they are.

gunicorn calls `guard` and `release` around each request, and the app reads its body from an Upload.
"""

import io
import math
import socket
import time
from contextlib import suppress
from typing import Any

import gevent
from gevent.event import Event

from dispatcher.common import pacing
from dispatcher.common.errors import Overloaded, TooSlow

BUDGET_BYTES = 64 << 20
MOST_UNFINISHED = 1000
_FLOOD_THRESHOLD = 50
# The first step of a body is free, so small requests never wait, and a large one must really be sent.
STEP_BYTES = 32 << 10
SECONDS_A_STEP = 10.0
_WAIT_FOR_ROOM = 10.0
# An upload that has had its room for this long and is still unfinished gives way to one that needs it.
_ROOM_KEPT = 2.0
# Or for this long since its last step.
_ROOM_KEPT_WHILE_SILENT = 0.25
# One that comes at this many bytes a second never gives way. GitHub has 10 s to send up to 25 MB.
_GOOD_PACE = 2 << 20
_SEND_SECONDS = 60.0
# A connection whose next request is always there already would otherwise never let another in.
_REQUESTS_IN_A_ROW = 8
_LINGER_SECONDS, _LINGER_BYTES = 2.0, 32 << 20
_NO_ROOM = "Too many requests are being sent at once. Nothing was stored; try again shortly."


class _Budget:
    def __init__(self) -> None:
        self.used = 0
        self.freed = Event()
        # Both are oldest first. The second has those with room, and since when.
        self.unfinished: dict[Upload, None] = {}
        self.filling: dict[Upload, float] = {}

    def has_room(self, held: int, wanted: int) -> bool:
        """A body must leave as much free as it takes, so smaller ones always get past larger ones."""
        return self.used - held + min(2 * wanted, BUDGET_BYTES * 3 // 4) <= BUDGET_BYTES


_budget = _Budget()


def allow_bodies_of(size: int) -> None:
    """Raises the budget until it has room for three of them at once."""
    global BUDGET_BYTES
    BUDGET_BYTES = max(BUDGET_BYTES, 4 * size)


class Upload(io.RawIOBase):
    """`length` is None for a chunked body."""

    def __init__(self, request: Any, length: int | None) -> None:
        self._request, self._source, self._length = request, request.body, length
        self._socket: socket.socket = request.unreader.sock
        self._received = self._reserved = 0
        self.waits_since = math.inf
        self._is_evicted = self.is_finished = False
        # Until the body has been read. gunicorn would otherwise read all that is left of a rejected one.
        self._wanted_close, request.must_close = request.must_close, True

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self.is_finished:
            return 0
        if self._received >= STEP_BYTES:
            self._reserve(self._length or self._received + STEP_BYTES)
            pacing.yield_in_order()
        wanted = min(len(buffer), STEP_BYTES)
        data = self._read_step(wanted)
        buffer[: len(data)] = data
        self._received += len(data)
        if len(data) < wanted or self._received == self._length:
            self.is_finished, self._request.must_close = True, self._wanted_close
            self._stop_waiting()
        return len(data)

    def _read_step(self, size: int) -> bytes:
        if self not in _budget.unfinished and not self._is_evicted:
            if len(_budget.unfinished) >= MOST_UNFINISHED:
                next(iter(_budget.unfinished)).evict()
            _budget.unfinished[self] = None
        self.waits_since = time.monotonic()
        try:
            with gevent.Timeout(SECONDS_A_STEP, TooSlow("The body came too slowly. Nothing was stored.")):
                return bytes(self._source.read(size))
        except TooSlow:
            pacing.yield_in_order()  # Those that came together time out together, and each gets a response.
            raise
        finally:
            self.waits_since = math.inf
            if self._is_evicted:
                pacing.yield_in_order()
                raise Overloaded(_NO_ROOM)

    def _reserve(self, size: int) -> None:
        deadline = time.monotonic() + _WAIT_FOR_ROOM
        while size > self._reserved and not self._is_evicted:
            oldest = next((each for each in _budget.filling if each is not self and each.is_slow()), None)
            if _budget.has_room(self._reserved, size):
                _budget.used += size - self._reserved
                self._reserved = size
                _budget.filling.setdefault(self, time.monotonic())
            elif oldest and oldest.may_be_evicted():
                oldest.evict()
            elif time.monotonic() > deadline:
                self.evict()
            else:
                _budget.freed.wait(_ROOM_KEPT_WHILE_SILENT)
        if self._is_evicted:
            raise Overloaded(_NO_ROOM)

    def is_slow(self) -> bool:
        return self._received < _GOOD_PACE * (time.monotonic() - _budget.filling[self])

    def may_be_evicted(self) -> bool:
        ends = _budget.filling[self] + _ROOM_KEPT, self.waits_since + _ROOM_KEPT_WHILE_SILENT
        return time.monotonic() > min(ends)

    def evict(self) -> None:
        self._is_evicted = True
        self.release()
        with suppress(OSError):  # Ends its wait for the peer.
            self._socket.shutdown(socket.SHUT_RD)

    def release(self) -> None:
        self._stop_waiting()
        if self._reserved:
            _budget.used -= self._reserved
            self._reserved = 0
            _budget.freed.set()
            _budget.freed = Event()

    def _stop_waiting(self) -> None:
        _budget.unfinished.pop(self, None)
        _budget.filling.pop(self, None)

    def linger(self) -> None:
        """Closing on unread data resets the connection, which would lose the response on its way."""
        with suppress(OSError), gevent.Timeout(_LINGER_SECONDS, TimeoutError):
            self._socket.shutdown(socket.SHUT_WR)
            left = _LINGER_BYTES
            while left > 0 and (count := len(self._socket.recv(1 << 18))):
                left -= count
                pacing.yield_in_order()


def guard(_worker: Any, request: Any) -> None:
    request.unreader.sock.settimeout(_SEND_SECONDS)  # For a client that does not read its response.
    length = getattr(request.body.reader, "length", None)
    if length is not None and length <= len(request.unreader.buf.getvalue()):
        return  # It came whole with its head, so there is nothing to wait for.
    request.body = Upload(request, length)
    if len(_budget.unfinished) > _FLOOD_THRESHOLD:  # In a flood of unfinished requests, whole ones go first.
        pacing.yield_in_order()


def release(_worker: Any, request: Any, _environ: Any, _response: Any) -> None:
    if isinstance(upload := request.body, Upload):
        upload.release()
        if not upload.is_finished:
            upload.linger()
    if request.req_number % _REQUESTS_IN_A_ROW == 0:
        pacing.let_others_run()
