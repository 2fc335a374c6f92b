"""Does one kind of work with one tool, on a worker for each core: tools.py TOOL WORK

It prints how many units it is about to do, waits for a line, does them, and prints another.
"""

import sys
import time

began = time.perf_counter()

import contextlib  # noqa: E402
import importlib  # noqa: E402
import os  # noqa: E402
import subprocess  # noqa: E402
from collections.abc import Callable, Iterator  # noqa: E402
from typing import Any  # noqa: E402

WORKERS = len(os.sched_getaffinity(0))
SECONDS = 3
WARM_UP = 4
Work = Callable[[int], object]


def nothing(value: Any) -> Any:
    return value


def true(_: int) -> None:
    import subprocess  # Parsl sends no globals

    subprocess.run(["/bin/true"], check=True, capture_output=True)


def pick(array: Any, index: int) -> float:
    return float(array[index])


def ones(_: int) -> Any:
    import numpy

    return numpy.ones(10_000_000 // 8)


class Tool:
    """What every tool can do, by way of its submit unless it has a better way."""

    def __init__(self, submit: Callable[..., Any]) -> None:
        self.submit = submit
        self.map: Callable[..., Any] = lambda function, items: [f.result() for f in [submit(function, i) for i in items]]
        self.share: Callable[[Any], Any] = nothing
        self.prepare_commands: Callable[[int], Callable[[], object]] = lambda count: lambda: list(self.map(true, range(count)))


@contextlib.contextmanager
def scaler(variant: str) -> Iterator[Tool]:
    import scaler_hpc

    with (scaler_hpc.Pool if variant else scaler_hpc.Executor)(WORKERS) as executor:
        tool = Tool(getattr(executor, "submit", nothing))
        tool.map = executor.imap_unordered if variant else executor.map
        tool.share = getattr(executor, "share", nothing)
        yield tool


@contextlib.contextmanager
def futures(variant: str) -> Iterator[Tool]:
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

    with (ThreadPoolExecutor if variant else ProcessPoolExecutor)(WORKERS) as executor:
        yield Tool(executor.submit)


@contextlib.contextmanager
def multiprocessing(variant: str) -> Iterator[Tool]:
    """Tuned, it sends a thousand calls as one, and so knows nothing of any single one."""
    with importlib.import_module("multiprocessing").Pool(WORKERS) as pool:
        tool = Tool(nothing)
        tool.map = lambda function, items: pool.imap_unordered(function, items, 1000 if variant else 1)
        yield tool


@contextlib.contextmanager
def dask(variant: str) -> Iterator[Tool]:
    import distributed

    if variant:
        off = ["scheduler.work-stealing", "worker.profile.enabled", "scheduler.active-memory-manager.start"]
        settings = {f"distributed.{name}": False for name in off} | {"distributed.scheduler.worker-saturation": "inf"}
        importlib.import_module("dask").config.set(settings)
    with distributed.Client(n_workers=WORKERS, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        tool = Tool(lambda *args: client.submit(*args, pure=False))
        tool.map = lambda function, items: client.gather(client.map(function, items, pure=False))
        tool.share = lambda value: client.scatter(value, broadcast=True)
        yield tool


@contextlib.contextmanager
def parsl(variant: str) -> Iterator[Tool]:
    """Tuned, it has no log files, a short poll, and tasks fetched ahead."""
    module = importlib.import_module("parsl")
    tuning = {"prefetch_capacity": 64, "poll_period": 1} if variant else {}
    executor = module.HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=WORKERS, **tuning)
    with module.load(module.Config(executors=[executor], initialize_logging=not variant, usage_tracking=0, strategy="none")):
        apps: dict[Any, Any] = {}
        yield Tool(lambda function, *args: (apps.get(function) or apps.setdefault(function, module.python_app(function)))(*args))


@contextlib.contextmanager
def hyperqueue(variant: str) -> Iterator[Tool]:
    """Tuned, it keeps no output, and has a worker of eight slots for each core. Jobs of commands are built outside the clock."""
    from hyperqueue import Job
    from hyperqueue.cluster import LocalCluster, WorkerConfig

    output = {"stdout": None, "stderr": None} if variant else {}
    with LocalCluster(os.getcwd()) as cluster:
        for cores in [8] * WORKERS if variant else [WORKERS]:
            cluster.start_worker(WorkerConfig(cores=cores))
        client = cluster.client()

        def forgotten(job_id: int) -> bool:
            """Only a job that has ended can be. Its own wait looks once a second, which would be unfair."""
            with contextlib.suppress(Exception):
                client.connection.forget_job(job_id)
                return True
            return False

        def prepare(count: int, add: Callable[[Any, int], object]) -> Callable[[], None]:
            job = Job()
            for i in range(count):
                add(job, i)
            built = job._build(client)

            def run() -> None:
                job_id = client.connection.submit_job(built)
                if count == WARM_UP:
                    assert not client.connection.wait_for_jobs([job_id], nothing)
                while not forgotten(job_id):
                    time.sleep(0.002 if count == 1 else 0.05)

            return run

        tool = Tool(nothing)
        tool.map = lambda function, items: [prepare(len(items), lambda job, i: job.function(function, args=(i,), **output))()]
        tool.prepare_commands = lambda count: prepare(count, lambda job, _: job.program(["/bin/true"], **output))
        yield tool


def hyperqueue_holding(count: int) -> None:
    """Prints the id of a server with no workers, to which another process has given that many commands."""
    from hyperqueue.cluster import LocalCluster

    with LocalCluster(os.getcwd()):
        stage(os.getpid())
        submit = f"""
import hyperqueue
client = hyperqueue.Client(".")
for first in range(0, {count}, 50_000):  # one message holds no more
    job = hyperqueue.Job()
    for i in range(first, first + 50_000):
        job.program(["true", f"{{i / 7:.6f}}", f"data/run-{{i:07d}}/frames.fits"], stdout=None, stderr=None)
    client.submit(job)
"""
        subprocess.run([sys.executable, "-c", submit], check=True)
        stage(count)


def in_joblib(name: str) -> Work:
    import joblib

    if name == "scaler":
        importlib.import_module("scaler_hpc").register_joblib()
    joblib.parallel_config(backend=name.lower(), n_jobs=WORKERS)
    return lambda count: joblib.Parallel()(joblib.delayed(nothing)(i) for i in range(count))


def over_shared(tool: Tool) -> Work:
    import numpy

    array = numpy.random.default_rng(0).random(200_000_000 // 8)

    def work(count: int) -> None:
        array[-1] += 1  # so that no tool has it already
        shared = tool.share(array.copy())
        assert [future.result() for future in [tool.submit(pick, shared, i) for i in range(count)]] == list(array[:count])

    return work


def attach_to(count: int) -> Callable[[], object]:
    import scaler_hpc

    with scaler_hpc.Executor(WORKERS) as executor:
        executor.sweep(nothing, range(count), name=f"of{count}").wait()
    return lambda: list(scaler_hpc.attach(f"of{count}").results())


def prepare(tool: Tool, name: str, kind: str) -> Callable[[int], Callable[[], object]]:
    if kind == "commands":
        return tool.prepare_commands
    if kind == "attach":
        return attach_to
    works: dict[str, Callable[[], Work]] = {
        "map": lambda: lambda count: list(tool.map(nothing, range(count))),
        "submit": lambda: lambda count: [future.result() for future in [tool.submit(nothing, i) for i in range(count)]],
        "trip": lambda: (
            lambda count: [
                list(tool.map(nothing, [0])) if name == "HyperQueue" else tool.submit(nothing, 0).result() for _ in range(count)
            ]
        ),
        "arguments": lambda: lambda count: [f.result() for f in [tool.submit(pick, ones(0) * i, 0) for i in range(count)]],
        "results": lambda: lambda count: list(tool.map(ones, range(count))),
        "shared": lambda: over_shared(tool),
        "joblib": lambda: in_joblib(name),
    }
    work = works[kind]()
    return lambda count: lambda: work(count)


def stage(news: object) -> None:
    print(news, file=to_bench, flush=True)
    sys.stdin.readline()


def size_of(prepared: Callable[[int], Callable[[], object]]) -> int:
    """Warms the tool up, and returns how many units take it a few seconds."""
    prepared(WARM_UP)()
    count = WARM_UP + 1
    while True:
        run, start = prepared(count), time.perf_counter()
        run()
        if (took := time.perf_counter() - start) > SECONDS / 6:
            return max(count, int(count * SECONDS / took))
        count *= 3


def main(title: str, kind: str) -> None:
    if kind == "holding":
        return hyperqueue_holding(1_000_000)
    name, _, variant = title.partition(" ")
    tools = {"scaler": scaler, "Dask": dask, "Parsl": parsl, "HyperQueue": hyperqueue, "multiprocessing": multiprocessing}
    with tools.get(name, futures)(variant) as tool:
        if kind == "first":
            list(tool.map(nothing, [0]))
            return stage(time.perf_counter() - began)
        prepared = prepare(tool, name, kind)
        if fixed := {"shared": 1000, "arguments": 100, "results": 100, "attach": 200_000}.get(kind):
            prepared(8)()
        run = prepared(count := fixed or size_of(prepared))
        stage(count)
        run()
        return stage("done")


if __name__ == "__main__":
    os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    os.environ.pop("RUST_BACKTRACE", None)
    to_bench = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # some tools print
    main(*sys.argv[1:])
