"""Makes calls for a pilot. The protocol is described in pilot/worker."""

import contextlib
import fcntl
import functools
import os
import pickle
import signal
import socket
import struct
import sys
import termios
import time
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from typing import Any

from . import _objects

_BATCH = struct.Struct("<QQ")  # deadline, sweep
_CALL = struct.Struct("<QIII")  # index, attempt, and the sizes of the function and the arguments
_REPLY = struct.Struct("<QII?")  # runtime, the sizes of the reason and the value, whether it printed
_NOTHING = bytes(4)
_PIPE_ROOM = 48 << 10


def dump(value: Any, name: str = "") -> bytes:
    """Returns the blob of a result, in a file if it is large or given a name."""
    if _objects.is_plain(value):
        parts = [pickle.dumps(value, 5)]
    else:
        from ._pickling import parts_of  # which many workers never need

        parts = parts_of(value)
    if len(parts) == 1 and len(parts[0]) <= _objects.INLINE and not name:
        return parts[0]
    return _objects.write(os.path.join(_objects.directory, name or os.urandom(12).hex()), parts)


def call(function: bytes, arguments: bytes) -> Any:
    given = _objects.load(arguments, _objects.directory)
    if type(given) is tuple:
        return _function(function)(*given)
    return _function(function)(*given[0], **given[1])


def call_and_keep(name: str, function: bytes, arguments: bytes) -> Any:
    """Leaves the result where a call that follows on this node will look for it."""
    dump(value := call(function, arguments), name)
    return value


_function: Callable[[bytes], Any] = functools.lru_cache(maxsize=16)(_objects.stored)


def _failure(error: BaseException) -> tuple[bytes, bytes]:
    import traceback

    frames = error.__traceback__
    while frames is not None and frames.tb_next is not None and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    os.write(2, text.encode(errors="replace"))
    reason = "".join(traceback.format_exception_only(error)).strip()[:300]
    try:
        raised = dump(error)
    except Exception:
        raised = b""
    return reason.encode(errors="replace"), dump((reason, text, raised))


class _JoblibHook:
    """Has joblib divide a task's cores between its processes. It would give each the count that it finds in the environment."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == "joblib.parallel":  # by then, its backends have been imported or can be
            sys.meta_path.remove(_JoblibHook)
            with contextlib.suppress(ImportError, AttributeError):
                from joblib._parallel_backends import ParallelBackendBase as Backend

                Backend._prepare_worker_env = _divided(Backend._prepare_worker_env)
        return None


def _divided(prepare: Callable[..., dict[str, str]]) -> Callable[..., dict[str, str]]:
    def prepare_divided(backend: Any, n_jobs: int) -> dict[str, str]:
        variables, cores = prepare(backend, n_jobs), os.environ["SCALER_CPUS"]
        if backend.inner_max_num_threads is None:
            share = str(max(1, int(cores) // n_jobs))
            variables.update({name: share for name in backend.MAX_NUM_THREADS_VARS if variables[name] == cores})
        return variables

    return prepare_divided


class _Worker:
    def __init__(self) -> None:
        self.socket = socket.socket(fileno=os.dup(0))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self.replies = socket.recv_fds(self.socket, 1, 1)[1][0]
        os.set_inheritable(self.replies, False)
        self.outputs = os.dup(1), os.dup(2)  # a call may redirect the originals
        self.pid = os.getpid()
        folder, _, settings = self.receive().partition(b"\0")
        _objects.directory, self.settings = os.fsdecode(folder), pickle.loads(settings)
        self.initializer: bytes = self.settings["initializer"]
        self.numbers = (0, 0)

    def receive(self) -> bytes:
        size = int.from_bytes(self.socket.recv(4, socket.MSG_WAITALL), "little")
        data = b""
        while len(data) < size and (more := self.socket.recv(size - len(data), socket.MSG_WAITALL)):
            data += more
        return data

    def prepare(self) -> None:
        import logging

        sys.path[:] = dict.fromkeys([*self.settings["path"], *filter(None, sys.path)])
        sys.meta_path.insert(0, _JoblibHook)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # LSF's way to end a job, and no failure of the call
        if self.settings["authkey"]:
            import multiprocessing

            multiprocessing.current_process().authkey = self.settings["authkey"]
        logging.root.setLevel(self.settings["log_level"])
        logging.lastResort = logging.StreamHandler()  # unlike a handler, it leaves a call free to configure its own
        logging.lastResort.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))

    def initialize(self) -> None:
        function, args = _objects.stored(self.initializer)
        before = {module: (names, dict(names)) for module, names in _objects.namespaces.items()}
        function(*args)
        for module, (names, sent) in before.items():
            _objects.initialized[module] = {
                name: value
                for name, value in names.items()
                if not name.startswith("__")
                and (name not in sent or sent[name] is not value or not (_objects.is_code(value) or _objects.is_plain(value)))
            }
        self.initializer = b""

    def calls(self, batch: bytes) -> Iterator[tuple[bytes, bytes]]:
        deadline, sweep = _BATCH.unpack_from(batch)
        at, environ = _BATCH.size, os.environb
        while at < len(batch) and (at == _BATCH.size or time.monotonic_ns() < deadline):
            index, attempt, function, arguments = _CALL.unpack_from(batch, at)
            if self.numbers != (sweep, attempt):
                self.numbers, environ[b"SCALER_SWEEP"], environ[b"SCALER_ATTEMPT"] = (
                    (sweep, attempt),
                    b"%d" % sweep,
                    b"%d" % attempt,
                )
            environ[b"SCALER_INDEX"] = b"%d" % index
            function += at + _CALL.size
            yield batch[at + _CALL.size : function] or self.settings["job"], batch[function : (at := function + arguments)]

    def has_printed(self) -> bool:
        for output in self.outputs:
            try:
                if fcntl.ioctl(output, termios.FIONREAD, _NOTHING) != _NOTHING:
                    return True
            except OSError:  # a wrapper has put something else there
                pass
        return False

    def run(self, batch: bytes) -> None:
        written = 0
        for function, arguments in self.calls(batch):
            started = time.monotonic_ns()
            try:
                if self.initializer:
                    self.initialize()
                reason, value = b"", dump(call(function, arguments))
            except BaseException as error:
                if os.getpid() != self.pid:
                    os._exit(1)
                reason, value = _failure(error)
            if os.getpid() != self.pid:  # the call has forked, and this is the copy
                os._exit(0)
            printed = self.has_printed()
            reply = _REPLY.pack(time.monotonic_ns() - started, len(reason), len(value), printed) + reason + value
            if written <= _PIPE_ROOM < (written := written + len(reply)):
                self.socket.send(b"f")
            while reply := reply[os.write(self.replies, reply) :]:
                pass
            if printed:
                break
        self.socket.send(b"e")


def main() -> None:
    worker = _Worker()
    batch = worker.receive()  # the pilot reads no output until it has sent this
    worker.prepare()
    while batch:
        worker.run(batch)
        batch = worker.receive()
    os._exit(0)
