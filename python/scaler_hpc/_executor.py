"""A concurrent.futures.Executor that brings its own cluster."""

import concurrent.futures
import contextlib
import copy
import itertools
import os
import queue
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from types import TracebackType
from typing import Any, Literal, TypeVar

from . import _future, _sweep
from ._future import Future, Plan
from ._many import InOrder, Many, deadline_of
from ._options import merged
from ._pickling import Packer, Shared
from ._session import Call, Kind, Session

T = TypeVar("T")


class _Lifetime:
    """Lets a session end by itself once its Executor, and every view of that, has been dropped."""

    def __init__(self, session: Session) -> None:
        weakref.finalize(self, session.close_later).atexit = False


class Executor(concurrent.futures.Executor):
    """Runs calls on pilots, starting a server if none is up.

    The keywords are the flags of `scaler run`, such as max_nodes=20, cpus=8 and mem="16G". python names the
    interpreter of the workers, and max_workers limits how many calls run at once. Calls belong to this
    object: when its process ends they are cancelled. Only a sweep with a name lives on.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        max_tasks_per_child: int | None = None,
        python: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        for name, number in ("max_workers", max_workers), ("max_tasks_per_child", max_tasks_per_child):
            if number is not None and number < 1:
                raise ValueError(f"{name} must be greater than 0")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        given = merged((), {"max_running": max_workers, **options})
        self._session = Session(given, (initializer, tuple(initargs)) if initializer else None, max_tasks_per_child or 0)
        self._lifetime = _Lifetime(self._session)
        self._kind = Kind(tuple(map(tuple, self._session.bridge.info["options"] or ())), os.fspath(python) if python else None)
        self._packer: Packer = self._session.packer
        self._same_node = False
        self._local = threading.local()

    def options(self, *, same_node: bool = False, python: str | os.PathLike[str] | None = None, **options: Any) -> "Executor":
        """Returns a view whose calls have other needs, such as gpus=1. With same_node, see batch."""
        view = copy.copy(self)
        view._kind = Kind(merged(self._kind.options, options), os.fspath(python) if python else self._kind.python)
        view._same_node = same_node
        self._session.check(view._kind)
        return view

    def _check_open(self) -> None:
        if self._session.closing:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Queues a call. A future among its arguments is waited for, and replaced by its result."""
        self._check_open()
        session = self._session
        future: Future[T] = Future()
        try:
            function, arguments = session.function(fn, self._packer), self._packer.pack([args, kwargs] if kwargs else args)
        except Exception as error:
            future.set_exception(error)
            return future
        batch: list[Plan] | None = getattr(self._local, "batch", None)
        if arguments.files:
            session.wait_for_disk()
        if batch is None and not arguments.futures and not self._same_node:
            future._place = session.send(self._kind, [Call(function, arguments, future._settle, None)])
            return future
        plan = Plan(session, self._kind, function, arguments, future)
        if self._same_node:
            _follow(plan, batch or [])
        if batch is None:
            _future.start(session, [plan])
        else:
            batch.append(plan)
        return future

    @contextlib.contextmanager
    def batch(self) -> Iterator[None]:
        """Submits the calls inside as one, when it ends.

        A same_node call runs on the node of the one call of the batch whose future it is given, and that one goes
        where both fit. If the node is lost, both run again.
        """
        if hasattr(self._local, "batch"):
            yield
            return
        plans = self._local.batch = list[Plan]()
        try:
            yield
        except BaseException:
            for plan in plans:
                plan.future.cancel()
            raise
        finally:
            del self._local.batch
        _future.start(self._session, [plan for plan in plans if plan.leader is None])

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Like the standard map. Each item is a call of its own whatever the chunksize: quick ones are batched on the way."""
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        if buffersize is not None and not isinstance(buffersize, int):
            raise TypeError("buffersize must be an integer or None")
        if buffersize is not None and buffersize < 1:
            raise ValueError("buffersize must be None or > 0")
        self._check_open()
        deadline, outcomes, rest = deadline_of(timeout), InOrder(), zip(*iterables)  # noqa: B905 - as in the standard map
        size = max((len(items) for items in iterables if isinstance(items, Sequence)), default=10_000)
        many = Many(self._session, self._kind, fn, outcomes.arrivals.put, size)
        try:
            many.send(itertools.islice(rest, buffersize))
        except KeyboardInterrupt:
            many.cancel()
            raise
        session = self._session

        def results() -> Generator[T, None, None]:
            number = 0
            try:
                while number < many.count:
                    if buffersize and not session.closing:
                        many.send(itertools.islice(rest, 1))
                    try:
                        last = [outcomes.take(number, deadline)]
                    except queue.Empty:
                        raise concurrent.futures.TimeoutError from None
                    number += 1
                    if not last[0][1]:
                        raise last.pop()[2]
                    yield last.pop()[2]  # and keep no reference to it
            finally:
                if number < many.count:
                    many.cancel()

        return results()

    def share(self, value: T) -> Shared[T]:
        """Stores an object once, for many calls. Each worker loads it once, and its large arrays are read-only."""
        self._check_open()
        return self._session.packer.share(value)

    def sweep(
        self,
        function: Callable[..., T],
        parameters: Iterable[Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        name: str | None = None,
        on_change: Literal["error", "keep_done", "restart"] = "error",
        **options: Any,
    ) -> _sweep.Sweep[T]:
        """Calls function(p, *args, **kwargs) for each p of the parameters, or each row of a DataFrame.

        With a name, the sweep outlives this process, and submitting it again runs only what is not done. If the
        function, its data or the parameters have changed, on_change says whether to refuse, to keep what is done,
        or to delete everything and start again.
        """
        self._check_open()
        kind = self._kind._replace(options=merged(self._kind.options, options))
        return _sweep.submit(self._session, kind, (function, tuple(args), dict(kwargs or {})), parameters, name or "", on_change)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls, and lets go of the server once those so far have ended. Named sweeps go on."""
        self._session.closing = True
        if cancel_futures:
            self._session.cancel_unstarted()
        if wait:
            self._session.close(wait=True)
        else:
            self._session.close_later()

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._session.close(wait=not isinstance(error, (KeyboardInterrupt, SystemExit)))

    def __repr__(self) -> str:
        return f"<scaler Executor: {self._session.bridge.info['setup']}>"


def _follow(plan: Plan, batch: list[Plan]) -> None:
    unfinished = {future for future in plan.arguments.futures if not future.done()}
    leader = next((other for other in reversed(batch) if other.future in unfinished), None)
    if leader is None or len(unfinished) > 1:
        raise ValueError(
            "a same_node call needs exactly one unfinished future among its arguments, submitted in the same "
            "`with executor.batch():`, so that the first call goes where both fit"
        )
    plan.leader = leader
    leader.followers.append(plan)
