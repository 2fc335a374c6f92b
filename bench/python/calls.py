"""Measures one figure of one tool, with two workers, and prints it: calls.py TOOL FIGURE"""

import sys
import time

began = time.perf_counter()

import contextlib  # noqa: E402
import os  # noqa: E402
from collections.abc import Callable, Iterator  # noqa: E402
from typing import Any  # noqa: E402

WORKERS = 2


def nothing(value: Any) -> Any:
    return value


def pick(array: Any, index: int) -> float:
    return float(array[index])


def ones(_: int) -> Any:
    import numpy

    return numpy.ones(10_000_000 // 8)


class Tool:
    """What every tool can do, by way of its submit unless it has a better way."""

    def __init__(self, submit: Callable[..., Any]) -> None:
        self.submit = submit
        self.map: Callable[..., Any] = lambda function, items: [
            future.result() for future in [submit(function, i) for i in items]
        ]
        self.share: Callable[[Any], Any] = nothing


@contextlib.contextmanager
def started(name: str) -> Iterator[Tool]:
    import importlib

    modules = {"scaler": "scaler_hpc", "scaler-pool": "scaler_hpc", "dask": "distributed", "futures": "concurrent.futures"}
    module = importlib.import_module(modules.get(name, name))
    if name == "scaler":
        with module.Executor(WORKERS) as executor:
            tool = Tool(executor.submit)
            tool.map, tool.share = executor.map, executor.share
            yield tool
    elif name == "futures":
        with module.ProcessPoolExecutor(WORKERS) as executor:
            yield Tool(executor.submit)
    elif name in ("multiprocessing", "scaler-pool"):
        with module.Pool(WORKERS) as pool:
            tool = Tool(nothing)
            tool.map = pool.imap_unordered
            yield tool
    elif name == "dask":
        with module.Client(n_workers=WORKERS, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
            tool = Tool(lambda *args: client.submit(*args, pure=False))
            tool.map = lambda function, items: client.gather(client.map(function, items, pure=False))
            tool.share = lambda value: client.scatter(value, broadcast=True)
            yield tool
    else:
        # Tuned: no log files, a short poll, and tasks fetched ahead.
        executor = module.HighThroughputExecutor(
            address="127.0.0.1", max_workers_per_node=WORKERS, prefetch_capacity=64, poll_period=1
        )
        with module.load(module.Config(executors=[executor], initialize_logging=False, usage_tracking=0, strategy="none")):
            apps: dict[Any, Any] = {}
            yield Tool(
                lambda function, *args: (apps.get(function) or apps.setdefault(function, module.python_app(function)))(*args)
            )


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def rate(work: Callable[[int], object]) -> float:
    """Doubles the number of calls until they take two seconds."""
    count = 1000
    while (took := seconds(lambda: work(count))) < 2:  # noqa: B023
        count *= 2
    return count / took


def measure(tool: Tool, figure: str) -> float:
    list(tool.map(nothing, [0]))
    if figure == "first":
        return time.perf_counter() - began
    list(tool.map(ones if figure in ("results", "shared") else nothing, range(8)))  # to warm both workers
    if figure == "map":
        return rate(lambda count: list(tool.map(nothing, range(count))))
    if figure == "submit":
        return rate(lambda count: [future.result() for future in [tool.submit(nothing, i) for i in range(count)]])
    if figure == "trip":
        return 1000 * sorted(seconds(lambda: tool.submit(nothing, 1).result()) for _ in range(500))[250]
    if figure == "results":
        return seconds(lambda: list(tool.map(ones, range(100))))
    import numpy

    array = numpy.random.default_rng(0).random(200_000_000 // 8)

    def over_shared() -> None:
        shared = tool.share(array)
        assert [future.result() for future in [tool.submit(pick, shared, i) for i in range(1000)]] == list(array[:1000])

    return seconds(over_shared)


if __name__ == "__main__":
    os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    with started(sys.argv[1]) as running:
        print(measure(running, sys.argv[2]))
