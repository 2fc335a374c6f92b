"""One function over many arguments, without a future for each."""

import contextlib
import queue
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ._errors import ScalerError
from ._pickling import Packed
from ._session import Call, Kind, Outcome, Session, Stream

_CHUNK, _CHUNK_BYTES = 2048, 1 << 20


class Many:
    """Calls whose outcomes go to settle, each under its number."""

    def __init__(self, session: Session, kind: Kind, function: Any, settle: Callable[[Outcome], object], size: int = 0) -> None:
        self.session, self._kind, self._settle = session, kind, settle
        self._sent: list[tuple[Stream, range]] = []
        self._function: Packed | Exception
        self.count = 0
        session.look_for_edits()
        try:
            self._function = session.function(function)
            if len(self._function.blob) * size > _CHUNK_BYTES and len(self._function.blob) > 64:  # each row would repeat it
                self._function = session.packer.pack(function, inline=0)
        except Exception as error:
            self._function = error

    def send(self, argument_lists: Iterable[Sequence[Any]], together: int = _CHUNK) -> None:
        calls: list[Call] = []
        pack, size = self.session.packer.pack, 0
        try:
            for arguments in argument_lists:
                number, self.count = self.count, self.count + 1
                try:
                    if isinstance(self._function, Exception):
                        raise self._function
                    packed = pack(arguments)
                    if packed.futures:
                        packed = self.session.packer.resolve(packed, [future.result() for future in packed.futures])
                except Exception as error:
                    self._settle((number, False, error))
                    continue
                calls.append(Call(self._function, packed, self._settle, number))
                size += _CHUNK_BYTES if packed.files and packed.files[0].private else len(packed.blob)
                if len(calls) >= together or size >= _CHUNK_BYTES:
                    calls, size, full = [], 0, calls
                    self._flush(full)
        finally:
            self._flush(calls)

    def _flush(self, calls: list[Call]) -> None:
        if calls:
            if calls[-1].arguments.files:
                self.session.wait_for_disk()
            stream, first = self.session.send(self._kind, calls)
            if self._sent and self._sent[-1][0] is stream and self._sent[-1][1].stop == first:
                self._sent[-1] = stream, range(self._sent[-1][1].start, first + len(calls))
            else:
                self._sent.append((stream, range(first, first + len(calls))))

    def cancel(self) -> None:
        """Cancels those that have not started."""
        for stream, positions in self._sent:
            with contextlib.suppress(ScalerError):
                stream.cancel(positions, unstarted=True)


class InOrder:
    """Hands out outcomes by their numbers."""

    def __init__(self) -> None:
        self.arrivals: queue.SimpleQueue[Outcome] = queue.SimpleQueue()
        self._early: dict[Any, Outcome] = {}

    def take(self, number: int | None, deadline: float | None) -> Outcome:
        """Returns that outcome, or any. It raises queue.Empty at the deadline."""
        outcome = self._early.pop(number, None)
        while outcome is None:
            outcome = self.arrivals.get(timeout=None if deadline is None else max(0, deadline - time.monotonic()))
            if outcome[0] != number and number is not None:
                self._early[outcome[0]], outcome = outcome, None
        return outcome


def deadline_of(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout
