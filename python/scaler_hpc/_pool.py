"""multiprocessing.Pool, across nodes."""

import multiprocessing
import queue
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sized
from concurrent.futures import CancelledError
from typing import Any, Generic, TypeVar

from ._executor import Executor
from ._many import InOrder, Many, deadline_of
from ._session import Outcome

T = TypeVar("T")

Callback = Callable[[Any], object] | None

_AHEAD = 200_000
"""How many results an iterator may be ahead of its reader."""


class AsyncResult(Generic[T]):
    """The result of a call, or the list of those of many."""

    def __init__(self, size: int | None, callback: Callback, error_callback: Callback) -> None:
        self._callbacks, self._single = {True: callback, False: error_callback}, size is None
        self._values: Any = [None] * (size or 0)
        self._left, self._success = 1 if size is None else size, True
        self._ready, self._lock = threading.Event(), threading.Lock()
        if size == 0:
            self._ready.set()

    def _settle(self, outcome: Outcome) -> None:
        number, returned, value = outcome
        with self._lock:
            if self._success and (self._single or not returned):  # the first failure stands
                self._success, self._values = returned, value
            elif self._success:
                self._values[number] = value
            self._left -= 1
            if self._left:
                return
        try:
            if (callback := self._callbacks[self._success]) and not isinstance(self._values, CancelledError):
                callback(self._values)
        except Exception:
            traceback.print_exc()
        self._ready.set()

    def ready(self) -> bool:
        return self._ready.is_set()

    def successful(self) -> bool:
        if not self.ready():
            raise ValueError(f"{self!r} not ready")
        return self._success

    def wait(self, timeout: float | None = None) -> None:
        self._ready.wait(timeout)

    def get(self, timeout: float | None = None) -> T:
        if not self._ready.wait(timeout):
            raise multiprocessing.TimeoutError
        if not self._success:
            raise self._values
        return self._values  # type: ignore[no-any-return]


class IMapIterator(Generic[T]):
    """Results as they come. A thread feeds the calls, since the iterable may be slow or endless."""

    def __init__(self, pool: "Pool", function: Callable[[Any], T], iterable: Iterable[Any], ordered: bool) -> None:
        self._pool, self._ordered = pool, ordered  # it keeps the pool alive
        self._outcomes, self._taken = InOrder(), 0
        self._total: int | None = None
        many = pool._many(function, self._outcomes.arrivals.put, len(iterable) if isinstance(iterable, Sized) else 10_000)
        many.session.count(1)
        threading.Thread(target=self._feed, args=[many, iterable], daemon=True).start()

    def _feed(self, many: Many, iterable: Iterable[Any]) -> None:
        def paced() -> Iterable[tuple[Any]]:
            for item in iterable:
                while many.count - self._taken > _AHEAD and not many.session.closing:
                    time.sleep(0.01)
                if many.session.bridge.ended:
                    return
                yield (item,)

        try:
            if isinstance(iterable, Sized):
                many.send(paced())
            else:  # the next item may depend on a result
                many.send(paced(), together=1)
        except Exception as error:
            self._outcomes.arrivals.put((many.count, False, error))
            many.count += 1
        self._total = many.count
        self._outcomes.arrivals.put((many.count, False, None))  # for a reader that is waiting already
        many.session.count(-1)

    def __iter__(self) -> "IMapIterator[T]":
        return self

    def next(self, timeout: float | None = None) -> T:
        deadline = deadline_of(timeout)
        while self._taken != self._total:
            try:
                _, returned, value = self._outcomes.take(self._taken if self._ordered else None, deadline)
            except queue.Empty:
                raise multiprocessing.TimeoutError from None
            if returned or value is not None:
                self._taken += 1
                if not returned:
                    raise value
                return value  # type: ignore[no-any-return]
        raise StopIteration

    __next__ = next


class Pool:
    """Like multiprocessing.Pool. At most `processes` calls run at once, on as many nodes as that takes and max_nodes allows.

    Other keywords are those of Executor. Each item is a call of its own whatever the chunksize.
    """

    def __init__(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        maxtasksperchild: int | None = None,
        context: object = None,
        **options: Any,
    ) -> None:
        if processes is not None and processes < 1:
            raise ValueError("Number of processes must be at least 1")
        if maxtasksperchild is not None and (not isinstance(maxtasksperchild, int) or maxtasksperchild < 1):
            raise ValueError("maxtasksperchild must be a positive int or None")
        self._executor = Executor(
            processes, initializer=initializer, initargs=initargs, max_tasks_per_child=maxtasksperchild, **options
        )
        self._session = self._executor._session

    def _check_running(self) -> None:
        if self._session.closing:
            raise ValueError("Pool not running")

    def _many(self, function: Any, settle: Callable[[Outcome], object], size: int) -> Many:
        self._check_running()
        return Many(self._session, self._executor._kind, function, settle, size)

    def apply(self, func: Callable[..., T], args: Iterable[Any] = (), kwds: Mapping[str, Any] | None = None) -> T:
        return self.apply_async(func, args, kwds).get()

    def apply_async(
        self,
        func: Callable[..., T],
        args: Iterable[Any] = (),
        kwds: Mapping[str, Any] | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> AsyncResult[T]:
        result = AsyncResult[T](None, callback, error_callback)
        self._many(func, result._settle, 1).send([[tuple(args), dict(kwds)] if kwds else tuple(args)])
        return result

    def map(self, func: Callable[[Any], T], iterable: Iterable[Any], chunksize: int | None = None) -> list[T]:
        return self.map_async(func, iterable).get()

    def map_async(
        self,
        func: Callable[[Any], T],
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> AsyncResult[list[T]]:
        return self.starmap_async(func, zip(iterable), chunksize, callback, error_callback)

    def starmap(self, func: Callable[..., T], iterable: Iterable[Iterable[Any]], chunksize: int | None = None) -> list[T]:
        return self.starmap_async(func, iterable).get()

    def starmap_async(
        self,
        func: Callable[..., T],
        iterable: Iterable[Iterable[Any]],
        chunksize: int | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> AsyncResult[list[T]]:
        self._check_running()
        argument_lists = list(map(tuple, iterable))
        result = AsyncResult[list[T]](len(argument_lists), callback, error_callback)
        self._many(func, result._settle, len(argument_lists)).send(argument_lists)
        return result

    def imap(self, func: Callable[[Any], T], iterable: Iterable[Any], chunksize: int = 1) -> IMapIterator[T]:
        return IMapIterator(self, func, _checked(iterable, chunksize), ordered=True)

    def imap_unordered(self, func: Callable[[Any], T], iterable: Iterable[Any], chunksize: int = 1) -> IMapIterator[T]:
        return IMapIterator(self, func, _checked(iterable, chunksize), ordered=False)

    def close(self) -> None:
        self._session.close_later()

    def terminate(self) -> None:
        self._session.close(wait=False)

    def join(self) -> None:
        if not self._session.closing:
            raise ValueError("Pool is still running")
        self._session.close(wait=True)

    def __enter__(self) -> "Pool":
        self._check_running()
        return self

    def __exit__(self, *_: object) -> None:
        self.terminate()

    def __reduce__(self) -> Any:
        raise NotImplementedError("pool objects cannot be passed between processes or pickled")


def _checked(iterable: Iterable[Any], chunksize: int) -> Iterable[Any]:
    if chunksize < 1:
        raise ValueError(f"Chunksize must be 1+, not {chunksize:n}")
    return iterable
