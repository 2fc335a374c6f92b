"""The scaler child that holds the connections. The protocol is described in internal/bridge."""

import atexit
import contextlib
import functools
import itertools
import json
import os
import queue
import shutil
import struct
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from typing import IO, Any, Protocol

from . import _objects, _pickling
from ._errors import ScalerError, SweepChanged, TaskFailed
from ._options import Options

PROTOCOL = 1
RETURNED, RAISED, FAILED, CANCELLED = range(4)

_GATHER = 0.001
_SIZES = struct.Struct("<II")
_OUTCOME = struct.Struct("<IBI")
_ERRORS: dict[str | None, type[Exception]] = {"type": TypeError, "value": ValueError, "changed": SweepChanged}

value_size = struct.Struct("<I").pack


@functools.cache
def binary() -> str:
    """Finds the scaler command that was installed with this package, whether or not that is on PATH."""
    beside = os.path.join(os.path.dirname(os.path.dirname(__file__)), "bin")  # as pip's --target has it
    places = [beside, sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user"), os.environ.get("PATH", "")]
    if found := os.environ.get("SCALER_BINARY") or shutil.which("scaler", path=os.pathsep.join(places)):
        return os.path.abspath(found)
    raise ScalerError("cannot find the scaler command: install the package with pip, or set SCALER_BINARY")


def outcomes(body: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Yields the position, kind and bytes of each outcome."""
    at = 0
    while at < len(body):
        position, kind, size = _OUTCOME.unpack_from(body, at)
        at += _OUTCOME.size + size
        yield position, kind, body[at - size : at]


def decode(kind: int, data: bytes, folder: str, consume: bool = False) -> tuple[bool, Any]:
    """Returns True and a result, or False and an exception. To consume is to delete any file."""
    if kind >= FAILED:
        return False, (TaskFailed if kind == FAILED else CancelledError)(data.decode(errors="replace"))
    try:
        value = _objects.load(data, folder)
    except Exception as error:
        return False, error
    if consume and (path := _objects.path_of(data, folder)):
        _pickling.remove(path)
    if kind == RETURNED:
        return True, value
    reason, traceback, raised = value
    loaded, exception = decode(RETURNED, raised, folder, consume) if raised else (False, None)
    if not loaded or not isinstance(exception, BaseException):
        exception = TaskFailed(f"{reason} (an exception that cannot be pickled)")
    from multiprocessing.pool import RemoteTraceback  # type: ignore[attr-defined]

    exception.__cause__ = RemoteTraceback(f'\n"""\n{traceback}"""')
    return False, exception


class Listener(Protocol):
    def deliver(self, body: bytes) -> None:
        """Takes outcomes, any of which may have come before."""

    def halt(self, reason: str) -> None:
        """Learns that no more will come."""


def _read_frame(pipe: IO[bytes]) -> tuple[dict[str, Any], bytes] | None:
    if len(sizes := pipe.read(_SIZES.size)) < _SIZES.size:
        return None
    header, body = _SIZES.unpack(sizes)
    return json.loads(pipe.read(header)), pipe.read(body)


def tell(message: str) -> None:
    print(f"scaler: {message}", file=sys.stderr)


class Bridge:
    """Pipes are read and written by threads of their own, so that Ctrl-C never leaves half a frame."""

    def __init__(self, options: Options, name: str = "", work: bool = True) -> None:
        events, far_end = os.pipe()
        try:
            command = [binary(), "bridge", str(far_end)]
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, pass_fds=[far_end], start_new_session=True)
        finally:
            os.close(far_end)
        self.listeners: dict[int, tuple[Listener, ...]] = {}
        self.ended = ""
        """Why it takes no more requests."""
        self._pid, self._ids, self._lock = os.getpid(), itertools.count(1), threading.Lock()
        self._outgoing: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._waiting: dict[int, queue.SimpleQueue[tuple[dict[str, Any], bytes]]] = {}
        for target, end in (
            (self._write, self._process.stdin),
            (self._answers, self._process.stdout),
            (self._events, os.fdopen(events, "rb")),
        ):
            threading.Thread(target=target, args=[end], name="scaler", daemon=True).start()
        atexit.register(self.close)
        try:
            self.info = self.ask("hello", protocol=PROTOCOL, options=options, name=name, work=work)
        except BaseException:
            self.close()
            raise
        if self.info["note"] or (self.info["started"] and not self.info["setup"].startswith("local")):
            tell(self.info["note"] or f"started a server: {self.info['setup']}")

    def check_process(self) -> None:
        if self._pid != os.getpid():
            raise ScalerError("an Executor cannot be used in a fork of the process that made it: make another")

    def send(self, header: bytes, body: bytes) -> None:
        self._outgoing.put(_SIZES.pack(len(header), len(body)) + header + body)

    def request(self, op: str, body: bytes = b"", **fields: Any) -> tuple[Any, bytes]:
        self.check_process()
        number = next(self._ids)
        answers = self._waiting[number] = queue.SimpleQueue()
        try:
            if self.ended:
                raise ScalerError(self.ended)
            self.send(json.dumps({"id": number, "op": op, **fields}).encode(), body)
            answer, data = answers.get()
        finally:
            del self._waiting[number]
        if "error" in answer:
            raise _ERRORS.get(answer.get("kind"), ScalerError)(answer["error"])
        return answer["reply"], data

    def ask(self, op: str, body: bytes = b"", **fields: Any) -> Any:
        return self.request(op, body, **fields)[0]

    def post(self, op: str, **fields: Any) -> None:
        """Makes a request whose answer does not matter."""
        self.send(json.dumps({"op": op, **fields}).encode(), b"")

    def command(self, *args: str) -> str:
        """Runs the scaler command on the same state directory, and returns what it prints."""
        done = subprocess.run([binary(), *args, "--dir", self.info["dir"]], capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise ScalerError(done.stderr.strip().removeprefix("scaler: "))
        return done.stdout

    def log(self, sweep: int, position: int) -> str:
        return "".join(self.command("logs", f"{sweep}:{position}", *stream) for stream in ([], ["--stderr"]))

    def listen(self, sweep: int, listener: Listener) -> None:
        with self._lock:
            self.listeners[sweep] = (*self.listeners.get(sweep, ()), listener)

    def ignore(self, sweep: int, listener: Listener) -> None:
        with self._lock:
            if others := tuple(other for other in self.listeners.pop(sweep, ()) if other is not listener):
                self.listeners[sweep] = others

    def close(self) -> None:
        """Returns once all unnamed work has been cancelled and removed."""
        atexit.unregister(self.close)
        if self._pid == os.getpid():
            self.ended = self.ended or "the Executor has been shut down"
            self._process.terminate()
            self._process.wait()

    def _write(self, pipe: IO[bytes]) -> None:
        with contextlib.suppress(BrokenPipeError), pipe:
            while True:
                frames = [self._outgoing.get()]
                frames += [self._outgoing.get() for _ in range(self._outgoing.qsize())]
                pipe.write(b"".join(frames))
                pipe.flush()
                if b"" in frames:
                    return
                if not self._waiting:  # a loop of submits then shares one write, and one sync
                    time.sleep(_GATHER)

    def _answers(self, pipe: IO[bytes]) -> None:
        with pipe:
            while frame := _read_frame(pipe):
                if answers := self._waiting.get(frame[0]["id"]):
                    answers.put(frame)
        self.ended = self.ended or "the scaler process that held the connection has ended"
        self._outgoing.put(b"")
        for answers in list(self._waiting.values()):
            answers.put(({"error": self.ended}, b""))

    def _events(self, pipe: IO[bytes]) -> None:
        with pipe:
            while frame := _read_frame(pipe):
                event, body = frame
                if "notice" in event:
                    tell(event["notice"])
                elif "sweep" not in event:
                    self.ended = event["halt"]
                for listener in self.listeners.get(event.get("sweep", 0), ()):
                    if body:
                        listener.deliver(body)
                    else:
                        listener.halt(event["halt"])
        self.ended = self.ended or "the scaler process that held the connection has ended"
        for listener in itertools.chain(*list(self.listeners.values())):
            listener.halt(self.ended)


def row(values: Sequence[bytes]) -> bytes:
    return b"".join([value_size(len(value)) + value for value in values])
