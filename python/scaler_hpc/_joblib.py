"""A joblib backend."""

import functools
import os
import weakref
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from joblib import ParallelBackendBase, register_parallel_backend
from joblib._parallel_backends import AutoBatchingMixin, ThreadingBackend

from . import _objects
from ._executor import Executor
from ._future import Future
from ._pickling import Packer, Shared

_SHARED_BYTES = 1 << 20
_MOST_JOBS = 20_000
"""joblib pickles twice this many calls ahead."""


if _objects.directory:  # in a worker: calls that waited for others could hold every core that those need
    register_parallel_backend("scaler", ThreadingBackend)


def _run(batch: Callable[[], Any]) -> Any:
    return batch()


class ScalerBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    supports_retrieve_callback = True
    supports_inner_max_num_threads = True
    default_n_jobs = -1

    _executor: ClassVar[Callable[..., Executor]]

    def __init__(self, **options: Any) -> None:
        super().__init__(**{name: options.pop(name, None) for name in ("nesting_level", "inner_max_num_threads")})
        self._options = options
        self._own: Executor | None = None
        self._futures: set[Future[Any]] = set()
        self._arrays: dict[int, tuple[Any, Shared[Any]]] = {}

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """Counts the cores that may be had, not those that are: joblib queues only so much, and the pools grow by the queue."""
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        cores: int = self._executor()._session.bridge.info["cores"]
        return max(2, min(cores + 1 + (n_jobs or -1), _MOST_JOBS))  # with one, joblib would run them here

    def configure(self, n_jobs: int = 1, parallel: Any = None, **given: Any) -> int:
        self.parallel, jobs = parallel, self.effective_n_jobs(n_jobs)
        limits = {"max_running": jobs} if n_jobs != -1 else {}
        if self.inner_max_num_threads:
            limits["threads"] = self.inner_max_num_threads
        options = {**limits, **self._options}
        start = {name: given.get(name, options.pop(name, None)) for name in ("initializer", "initargs")}
        self._own = self._executor(start["initializer"], start["initargs"] or ()) if start["initializer"] else None
        self._view = (self._own or self._executor()).options(**options)
        self._view._packer = Packer(self._view._packer.folder, substitute=self._share_large)
        self._view._session.look_for_edits()
        return jobs

    def _share_large(self, thing: Any) -> Any:
        """Stores an array once for all the calls of a Parallel, read-only, as joblib's own backend does."""
        if type(thing).__name__ != "ndarray" or thing.nbytes < _SHARED_BYTES or thing.dtype.hasobject:
            return thing
        if id(thing) not in self._arrays:
            key = id(thing)
            self._arrays[key] = weakref.ref(thing, lambda _: self._arrays.pop(key, None)), self._view.share(thing)
        return self._arrays[id(thing)][1]

    def submit(self, func: Callable[[], Any], callback: Callable[[Any], object] | None = None) -> Future[Any]:
        future = self._view.submit(_run, func)
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        if callback is not None:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def stop_call(self) -> None:
        self._arrays.clear()  # they may be changed before the next

    def terminate(self) -> None:
        self.reset_batch_stats()
        if self._own:
            self._own.shutdown()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for future in list(self._futures):
            if future._place:
                future._place[0].cancel([future._place[1]])


def register_joblib(executor: Executor | None = None, **options: Any) -> None:
    """Makes parallel_config(backend="scaler") run joblib's calls on pilots.

    It uses the Executor that is given, or makes one from the keywords when it is first needed. Further keywords of
    parallel_config, such as cpus=4, are the needs of those calls.
    """
    for_process = functools.cache(lambda _: executor or Executor(**options))

    def make(_: ScalerBackend, initializer: Callable[..., object] | None = None, initargs: Iterable[Any] = ()) -> Executor:
        usual = for_process(os.getpid())
        if initializer is None:
            return usual
        given: dict[str, Any] = {}
        for name, text in usual._session.site_options:
            given.setdefault(name, []).append(text)
        return Executor(initializer=initializer, initargs=initargs, python=usual._kind.python, **given)

    ScalerBackend._executor = make
    register_parallel_backend("scaler", ScalerBackend)
