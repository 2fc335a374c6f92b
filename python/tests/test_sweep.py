import os
import signal
from pathlib import Path

import numpy
import pandas
import pytest
from calls import gated, release, started
from conftest import eventually, output_of, scaler, script

from scaler_hpc import Executor, ScalerError, SweepChanged, attach


def test_a_named_sweep_outlives_its_client_and_does_only_what_is_missing():
    program = """
import calls, scaler_hpc
def model(p, table):
    return (calls.gated(p["n"]) if p["n"] >= 4 else p["n"]) * table["scale"]
with scaler_hpc.Executor() as ex:
    table = ex.share({"scale": 10, "unordered": {"a", "b", "c", "d"}})
    print(ex.sweep(model, [{"n": n} for n in range(6)], args=(table,), name="tardis").results())
"""
    with script(program) as client:
        eventually(lambda: len(started()) == 2)
        client.send_signal(signal.SIGKILL)
    sweep = attach("tardis")
    eventually(lambda: sweep.counts()["done"] == 4 and sweep[5].log() == "waiting\n")
    assert sweep[5].state == "running" and sweep[3].result() == 30 and scaler("logs", "tardis:5") == "waiting\n"
    assert "n=5" in scaler("tasks", "tardis")
    with pytest.raises(TimeoutError):
        sweep.results(timeout=0.1)
    release()
    assert output_of("\n\n" + program) == "[0, 10, 20, 30, 40, 50]\n" and len(started()) == 2
    scaler("down")
    assert attach("tardis").results() == [0, 10, 20, 30, 40, 50]
    sweep.remove()
    assert not list(Path(".scaler/objects").glob("*/*"))


def test_changes_never_pass_old_results_off_as_new(executor):
    def buggy(n, data):
        return 6 // n + data[0]

    def fixed(n, data):
        return -1

    data = numpy.zeros(100_000)
    first = executor.sweep(buggy, [0, 1, 2], (executor.share(data),), name="s")
    with pytest.raises(ZeroDivisionError):
        first.results()
    for function, parameters, shared in (fixed, [0, 1, 2], data), (buggy, [0, 1, 2], data + 1), (buggy, [0, 1, 3], data):
        with pytest.raises(SweepChanged, match="keep_done"):
            executor.sweep(function, parameters, (executor.share(shared),), name="s")
    assert len(list(Path(".scaler/objects").glob("*/" + "?" * 64))) == 1
    assert executor.sweep(fixed, [2, 3, 0], (data,), name="s", on_change="keep_done").results() == [3, -1, -1]
    assert executor.sweep(buggy, [3], (data + 1,), name="s", on_change="restart").results() == [3]


def test_an_edited_module_is_a_change():
    program = """import helper, scaler_hpc
print(scaler_hpc.Executor().sweep(lambda n: helper.f(n), [1], name='s', on_change='restart').results())"""
    for body, want in ("n", "[1]\n"), ("n + 1", "[2]\n"):
        Path("helper.py").write_text(f"def f(n): return {body}")
        assert output_of(program) == want


def test_a_dataframe_in_and_out_with_needs_from_its_rows(executor):
    def model(row):
        if row["alpha"] < 0:
            raise ValueError("<b>negative</b>")
        return {"loss": row["alpha"] / 2, "cores": int(os.environ["SCALER_CPUS"])}

    sweep = executor.sweep(model, pandas.DataFrame({"alpha": [1, -1, 3], "cores": [1, 1, 4]}), name="fit", cpus="{cores}")
    frame = sweep.to_dataframe()
    assert list(frame["state"]) == ["done", "failed", "done"] and list(frame["loss"].dropna()) == [0.5, 1.5]
    assert list(frame["result_cores"].dropna()) == [1, 4]
    assert "&lt;b&gt;negative" in sweep._repr_html_() and repr(sweep) == "<sweep fit: 2 done, 1 failed>"


def test_cancel_retry_and_down():
    with Executor() as executor:
        sweep = executor.sweep(gated, range(20), name="s")
    sweep.cancel()
    assert sweep.wait()["cancelled"] == 20
    sweep.retry(cpus=2)
    scaler("down")
    with pytest.raises(ScalerError, match="scaler up"):
        sweep.results()
    release()
    scaler("up")
    assert sorted(sweep.as_completed()) == [(n, n) for n in range(20)]
