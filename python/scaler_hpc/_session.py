"""What an Executor owns: its bridge, how its workers start, and the open sweeps that carry its calls."""

import base64
import logging
import os
import pickle
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, Future
from typing import Any, NamedTuple

import cloudpickle

from . import _bridge, _code
from ._errors import ScalerError
from ._options import Options
from ._pickling import Packed, Packer

# It must parse in any Python, to say that it is the wrong one. The worker's environment need not have our packages.
_BOOTSTRAP = """import sys
if sys.version_info[:2] != {version}:
    sys.stderr.write("the calls come from Python %d.%d, and %s is Python %d.%d: choose a matching one with python=\\n"
        % ({version} + (sys.executable,) + tuple(sys.version_info[:2])))
    sys.exit(78)
from importlib.machinery import PathFinder
class Finder:
    def find_spec(name, path=None, target=None, homes={homes!a}):
        return PathFinder.find_spec(name, [homes[name]]) if name in homes else None
sys.meta_path.insert(0, Finder)
from scaler_hpc._worker import main
main()"""

# An open sweep is replaced, and then removed, once it has carried this much. That gives its disk back.
_STREAM_BYTES, _STREAM_SENDS = 128 << 20, 100_000
# Submitting waits while this much is in the files of unfinished calls, which count against the disk budget.
_UNFINISHED_BYTES = 2 << 30
_CACHED_FUNCTIONS = 256

Outcome = tuple[Any, bool, Any]
"""A call's key, whether it returned, and its result or exception."""


_MANAGERS = "multiprocessing.managers"


def _manager_key() -> bytes:
    """Returns what a call needs to use the proxies of a multiprocessing.Manager, if there can be any."""
    return bytes(sys.modules["multiprocessing"].current_process().authkey) if _MANAGERS in sys.modules else b""


class Call(NamedTuple):
    function: Packed
    arguments: Packed
    settle: Callable[[Outcome], object]
    key: Any


class Kind(NamedTuple):
    """What the calls of one open sweep have in common."""

    options: Options
    python: str | None


class Stream:
    """A sweep of the session's own, with the calls in it that have no outcome yet."""

    def __init__(self, session: "Session", sweep: int, context: object = None) -> None:
        self.session, self.sweep, self.context = session, sweep, context
        self.pending: dict[int, Call] = {}
        self.size = self.bytes = self.sends = 0
        self.open = context is not None
        session.streams.add(self)
        session.bridge.listen(sweep, self)

    def expect(self, calls: Sequence[Call]) -> int:
        first, self.size = self.size, self.size + len(calls)
        self.pending.update(enumerate(calls, first))
        return first

    def deliver(self, body: bytes) -> None:
        folder, settled = self.session.packer.folder, 0
        self.bytes += len(body)
        for position, kind, data in _bridge.outcomes(body):
            if call := self.pending.pop(position, None):
                settled += 1
                call.settle((call.key, *_bridge.decode(kind, data, folder, consume=True)))
        self.session.count(-settled)
        if not self.open:
            self.retire()

    def fail(self, positions: Iterable[int], error: Callable[[], BaseException]) -> None:
        for position in positions:
            if call := self.pending.pop(position, None):
                call.settle((call.key, False, error()))
                self.session.count(-1)

    def halt(self, reason: str) -> None:
        with self.session.lock:
            self.open = False
        self.fail(list(self.pending), lambda: ScalerError(reason))
        self.retire()

    def cancel(self, positions: Sequence[int], unstarted: bool = False) -> bool:
        """Cancels calls, and reports whether any was. It can spare those that are running."""
        if not (positions := [position for position in positions if position in self.pending]):
            return False
        if not unstarted:
            self.session.bridge.post("cancel", sweep=self.sweep, positions=positions)
        elif self.session.bridge.ended or not self.session.bridge.ask(
            "cancel", sweep=self.sweep, positions=positions, unstarted=True
        ):
            return False
        if not unstarted or len(positions) == 1:  # of several, the bridge will say which
            self.fail(positions, CancelledError)
        return True

    def retire(self) -> None:
        self.open = False
        if not self.pending and self in self.session.streams and self.context is not None:
            self.session.streams.discard(self)
            self.session.bridge.ignore(self.sweep, self)
            self.session.bridge.post("remove", sweep=self.sweep)


class Session:
    def __init__(self, options: Options, initializer: tuple[Any, ...] | None, max_calls: int) -> None:
        self.bridge = _bridge.Bridge(options)
        self.site_options, self.initializer, self.max_calls = options, initializer, max_calls
        self.packer = Packer(self.bridge.info["objects"])
        self.lock = threading.RLock()
        self.streams: set[Stream] = set()
        self.deferred: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        """The futures of calls that wait here for others."""
        self.closing = False
        self.before_close: list[Callable[[], object]] = []
        self._changed = threading.Condition(threading.Lock())
        self._unfinished = 0
        self._checked: set[Kind] = set()
        self._current: dict[Kind, Stream] = {}
        self._functions: dict[int, tuple[Any, _code.Snapshot, Packed]] = {}
        self._modules, self._edits = _code.OwnModules(), 0
        self._packed_initializer = self.packer.pack(initializer) if initializer else Packed(b"")

    def count(self, change: int) -> None:
        with self._changed:
            self._unfinished += change
            if change < 0:
                self._changed.notify_all()

    def wait(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._unfinished <= 0)

    def check(self, kind: Kind) -> None:
        """Raises at once for an option that does not exist, or cannot be read."""
        if kind not in self._checked and not any("{" in value for _, value in kind.options):
            self.bridge.ask("check", options=kind.options)
            self._checked.add(kind)

    def look_for_edits(self) -> None:
        with self.lock:
            self._edits = self._modules.edits()

    def function(self, function: Any, packer: Packer | None = None) -> Packed:
        """Pickles a function, unless nothing that it refers to can have changed since the last time."""
        known = self._functions.get(id(function))
        if known and known[1].holds():
            return known[2]
        self.look_for_edits()  # a module that has been reloaded has new functions
        packed, snapshot = (packer or self.packer).pack(function), _code.Snapshot()
        if packed.futures:
            raise TypeError("a function cannot refer to a future: pass that as an argument")
        if snapshot.take(function):
            if len(self._functions) >= _CACHED_FUNCTIONS:
                self._functions.clear()
            self._functions[id(function)] = function, snapshot, packed
        return packed

    def definition(self, kind: Kind, job: bytes = b"", initializer: bytes | None = None) -> dict[str, Any]:
        """Says how the workers of a sweep start."""
        foreign = kind.python or any(name == "wrap" for name, _ in kind.options)
        homes = {module.__name__: os.path.dirname(module.__path__[0]) for module in (sys.modules["scaler_hpc"], cloudpickle)}
        settings = {
            "path": [os.path.abspath(entry) for entry in sys.path if not foreign or _code.is_own(os.path.abspath(entry))],
            "initializer": self._packed_initializer.blob if initializer is None else initializer,
            "log_level": min(logging.root.level, logging.INFO),
            "job": job,
            "authkey": _manager_key(),
            "edits": (self.packer.folder, self._edits),  # workers are shared between sweeps whose settings are the same
        }
        python = kind.python or ("python3" if foreign else sys.executable)
        return {
            "options": kind.options,
            "argv": [python, "-u", "-c", _BOOTSTRAP.format(version=sys.version_info[:2], homes=homes)],
            "dir": os.getcwd(),
            "environ": [base64.b64encode(name + b"=" + value).decode() for name, value in os.environb.items()],
            "greeting": base64.b64encode(pickle.dumps(settings, 4)).decode(),
            "maxcalls": self.max_calls,
        }

    def send(self, kind: Kind, calls: Sequence[Call]) -> tuple[Stream, int]:
        """Queues calls, and returns their sweep with the position of the first."""
        self.bridge.check_process()
        size = _bridge.value_size
        body = b"".join([size(len(f[0])) + f[0] + size(len(a[0])) + a[0] for f, a, _, _ in calls])
        with self.lock:
            stream, context = self._current.get(kind), (self._edits, os.getcwd(), len(sys.path), _MANAGERS in sys.modules)
            if (
                stream
                and stream.open
                and (stream.context != context or stream.bytes > _STREAM_BYTES or stream.sends > _STREAM_SENDS)
            ):
                stream.retire()
            if not stream or not stream.open:
                opened = self.bridge.ask("submit", open=True, display="Python calls", **self.definition(kind))
                stream = self._current[kind] = Stream(self, opened["sweep"], context)
            self.count(len(calls))
            first = stream.expect(calls)
            stream.bytes, stream.sends = stream.bytes + len(body), stream.sends + 1
            self.bridge.send(b"%d" % stream.sweep, body)
        return stream, first

    def wait_for_disk(self) -> None:
        """Holds back a submitter of large arguments. The thread that delivers results cannot wait for itself."""

        def has_room() -> bool:
            calls = [call for stream in list(self.streams) for call in list(stream.pending.values())]
            return (
                sum({file.name: file.size for call in calls for file in call.arguments.files if file.private}.values())
                <= _UNFINISHED_BYTES
            )

        if threading.current_thread().name != "scaler":
            with self._changed:
                self._changed.wait_for(has_room)

    def cancel_unstarted(self) -> None:
        for future in list(self.deferred):
            future.cancel()
        for stream in list(self.streams):
            stream.cancel(list(stream.pending), unstarted=True)

    def close(self, wait: bool) -> None:
        """Ends the session, after its calls or by cancelling them."""
        self.closing = True
        try:
            while wait and self.before_close:
                self.before_close.pop()()
            if wait:
                self.wait()
        finally:
            self.bridge.ended = self.bridge.ended or "the Executor has been shut down"
            for stream in list(self.streams):
                stream.fail(list(stream.pending), CancelledError)
            self.bridge.close()

    def close_later(self) -> None:
        """Ends the session once its calls have, or when the interpreter does."""
        self.closing = True
        if not self.bridge.ended:
            threading.Thread(target=self.close, args=[True], daemon=True).start()
