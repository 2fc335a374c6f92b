import concurrent.futures
import ctypes
import importlib
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy
import pytest
from calls import gated, release, started
from conftest import eventually, output_of, scaler, script, status

from scaler_hpc import Executor, ScalerError, TaskFailed


def test_exceptions_come_with_their_remote_traceback(executor):
    def broken():
        raise KeyError("gone")

    def awkward():
        raise RuntimeError(threading.Lock())

    error = executor.submit(broken).exception()
    assert isinstance(error, KeyError)
    assert __file__ in str(error.__cause__) and 'raise KeyError("gone")' in str(error.__cause__)
    assert "RuntimeError: <unlocked" in str(executor.submit(awkward).exception())
    assert isinstance(executor.submit(threading.Lock).exception(), TypeError)
    assert isinstance(executor.submit(id, threading.Lock()).exception(), TypeError)
    assert executor.submit(sys.exit, 3).exception().code == 3


def test_a_crash_fails_that_call_alone_even_among_quick_ones(executor):
    def quick(n):
        if n == 3000:
            ctypes.string_at(0)
        elif n == 3500:
            os._exit(0)
        with open("ran", "a") as file:
            print(n, file=file)
        return n

    results = executor.sweep(quick, range(4000)).results(return_exceptions=True)
    assert "SIGSEGV" in str(results.pop(3000)) and "exit code 0" in str(results.pop(3499))
    assert results == sorted(map(int, Path("ran").read_text().split()))


def test_a_slow_call_strands_none_behind_it_and_output_stays_with_its_call():
    def mixed(n):
        if n % 500 == 499:
            os.write(1, b"from %d" % n)
        return gated(n) if n == 2000 else n

    with Executor() as executor:
        sweep = executor.sweep(mixed, range(4000))
        eventually(lambda: sweep.counts()["done"] == 3999)
        assert [sweep[n].log() for n in (1498, 1499, 1500, 2000)] == ["", "from 1499", "", "waiting\n"]
        release()
    assert sweep.results() == list(range(4000))


def test_limits_of_time_and_memory(executor):
    assert "time limit" in str(executor.options(time="500ms").submit(time.sleep, 60).exception())

    def hog():
        held = b"x" * (400 << 20)
        time.sleep(60)
        return held

    with pytest.raises(TaskFailed, match="ran out of memory"):
        executor.options(mem="200M").submit(hog).result()


def test_cancel_spares_a_running_call():
    with Executor(1) as executor:
        first, second = executor.submit(gated, 1), executor.submit(gated, 2)
        eventually(started)
        assert first.running() and not second.running()
        assert not first.cancel() and second.cancel()
        assert concurrent.futures.wait([second], timeout=0).done == {second}
        release()
    assert first.result() == 1 and started() == ["1"]


def test_futures_are_dependencies(executor):
    first = executor.submit(gated, 2)
    chain = executor.submit(sum, [first, executor.submit(pow, first, exp=3)])
    doomed = executor.submit(divmod, first, 0)
    for _ in range(2000):
        doomed = executor.submit(abs, doomed)
    release()
    assert chain.result() == 10 and isinstance(doomed.exception(), ZeroDivisionError)


def test_same_node_calls_follow_to_a_node_that_fits_both(monkeypatch):
    monkeypatch.delenv("SCALER_NODE_CPUS")
    Path("scaler.yaml").write_text("pools: {cpu: {cpus: 2}, gpu: {cpus: 2, gpus: 2}}")

    def where(before=None):
        return before, os.environ["SCALER_PILOT"], os.environ["CUDA_VISIBLE_DEVICES"]

    with Executor() as executor:
        with executor.batch():
            futures = [executor.options(gpus=1, same_node=True).submit(where, executor.submit(where)) for _ in range(6)]
        for (_, first_pilot, none), pilot, device in map(concurrent.futures.Future.result, futures):
            assert first_pilot == pilot and none == "" and device in ("0", "1")
        with pytest.raises(ValueError, match="batch"):
            executor.options(same_node=True).submit(where, futures[0])


def test_large_and_shared_values(executor):
    array = numpy.arange(50 << 17, dtype=float)
    assert (executor.submit(numpy.negative, array).result() == -array).all()
    shared = executor.share({"table": array, "loads": []})

    def look(n, nested):
        data = nested[0]
        data["loads"].append(n)
        return os.getpid(), len(data["loads"]), data["table"][n]

    seen = list(executor.map(look, range(100), [[shared]] * 100))
    assert [value for _, _, value in seen] == list(range(100))
    assert sum(count == 1 for _, count, _ in seen) == len({pid for pid, _, _ in seen})
    assert len(list(Path(".scaler/objects").glob("*/*"))) == 1


def test_what_a_function_refers_to_is_never_stale():
    assert output_of(
        """
from scaler_hpc import Executor, Pool
import multiprocessing
factor, table, ready = 1, {}, None
class Point:
    pass
def scaled(n): return n * factor
def looked_up(): return dict(table)
def prepare(value):
    global ready
    ready = value
def nested(n):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.map(scaled, [n]), ready, Point()
with Executor() as ex:
    for factor in 1, 2, 1:
        table[factor] = 0
        print(ex.submit(scaled, 5).result(), len(ex.submit(looked_up).result()))
with Pool(2, prepare, ["set"]) as pool:
    values, state, point = pool.apply(nested, [7])
    print(values, state, type(point) is Point)
"""
    ).splitlines() == ["5 1", "10 2", "5 2", "[7] set True"]


def test_a_module_beside_the_script_is_found_and_not_served_stale(executor, monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("helper.py").write_text("def answer(): return 1")
    helper = importlib.import_module("helper")
    assert executor.submit(helper.answer).result() == 1
    Path("helper.py").write_text("def answer(): return 2")
    assert executor.submit(importlib.reload(helper).answer).result() == 2
    assert executor.submit(importlib.import_module, "absent").exception().name == "absent"
    del sys.modules["helper"]


def test_threads_follow_the_cores_and_joblib_divides_them(executor):
    def threads():
        import joblib

        inner = joblib.Parallel(n_jobs=2)(joblib.delayed(os.getenv)("OPENBLAS_NUM_THREADS") for _ in range(2))
        return os.environ["OPENBLAS_NUM_THREADS"], inner

    assert executor.options(cpus=4).submit(threads).result() == ("4", ["2", "2"])


def test_logs_have_print_logging_and_c_output(executor):
    def noisy():
        print("printed")
        logging.getLogger("model").info("logged")
        ctypes.CDLL(None).puts(b"from C")

    future = executor.submit(noisy)
    future.result()
    assert future.log().startswith("printed\nfrom C\n") and "INFO model: logged" in future.log()


def test_the_interpreter_can_be_chosen_and_wrapped(executor):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    other = executor.options(python=os.path.abspath("bare/bin/python"), wrap="env -u PYTHONPATH WRAPPED=yes")
    assert other.submit(lambda: (sys.prefix, os.environ["WRAPPED"])).result() == (os.path.abspath("bare"), "yes")
    Path("older").write_text(
        f'#!/bin/sh\nexec {sys.executable} -c "import sys; sys.version_info = (3, 1); exec(sys.argv[3])" "$@"'
    )
    Path("older").chmod(0o700)
    with pytest.raises(TaskFailed, match=r"come from Python 3\.\d+, and .* is Python 3\.1: choose"):
        executor.options(python="./older").submit(abs, 1).result()


def test_mistakes_in_options_are_raised_at_once(executor):
    with pytest.raises(TypeError, match="did you mean max_nodes"):
        Executor(max_node=3)
    with pytest.raises(ValueError, match="not a size"):
        executor.options(mem=16)
    with pytest.raises(ScalerError, match="no pool can run this"):
        executor.options(gpus=1).submit(abs, 1)


def test_a_pool_that_cannot_start_raises_rather_than_hangs():
    Path("scaler.yaml").write_text("pools: {a: {setup: ['echo no module >&2; false']}}")
    with Executor() as executor, pytest.raises(ScalerError, match="no module"):
        executor.submit(abs, 1).result()


def test_holding_the_gil_is_no_sign_of_death():
    with Executor(ack_deadline="2s") as executor:
        assert executor.submit(lambda: (ctypes.PyDLL(None).sleep(8), os.environ["SCALER_ATTEMPT"])[1]).result() == "1"


def test_calls_survive_the_death_of_a_pilot_and_of_the_server(executor):
    futures = [executor.submit(gated, n) for n in range(12)]
    found = eventually(lambda: len(started()) == 8 and status())
    os.kill(found["pilots"][0]["pid"], signal.SIGKILL)
    os.kill(found["server"]["pid"], signal.SIGKILL)
    futures.append(executor.submit(abs, -12))
    release()
    assert [future.result() for future in futures] == list(range(13))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_unnamed_work_goes_with_its_client(how):
    scaler("up")
    program = """
import signal, calls, scaler_hpc
signal.signal(signal.SIGINT, signal.default_int_handler)
with scaler_hpc.Executor() as ex:
    held = ex.share(bytes(1 << 20))
    list(ex.map(calls.gated, range(100)))
"""
    with script(program, start_new_session=True, stderr=subprocess.DEVNULL) as client:
        eventually(started)
        os.killpg(client.pid, how)
    eventually(lambda: not status()["sweeps"] and not any(pilot["booked"]["cpus"] for pilot in status()["pilots"]))
    assert not list(Path(".scaler/objects").iterdir())
