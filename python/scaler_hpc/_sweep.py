"""Sweeps: one function over many parameters, with each task's state, log and result."""

import contextlib
import dataclasses
import functools
import json
import os
import queue
import sys
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _bridge, _code, _display, _objects
from ._errors import ScalerError, SweepChanged
from ._many import deadline_of
from ._options import merged
from ._pickling import Packed, Packer
from ._session import Kind, Session

if TYPE_CHECKING:
    import pandas

T = TypeVar("T")

_SHOWN_FIELDS, _SHOWN_LENGTH = 30, 200
_REFRESH = 0.25


class _Fetch:
    """Receives outcomes for as long as someone waits for them."""

    def __init__(self) -> None:
        self.bodies: queue.SimpleQueue[bytes | str] = queue.SimpleQueue()
        self.deliver = self.halt = self.bodies.put


class Sweep(Generic[T]):
    """The tasks of one submission, in the order of their parameters."""

    def __init__(self, bridge: _bridge.Bridge, found: Mapping[str, Any], parameters: list[Any], name: str) -> None:
        self.name = name
        self.parameters = parameters
        self._open_bridge, self._id, self._folder = bridge, found["sweep"], found["objects"]
        self._positions: Sequence[int] = found.get("positions") or range(len(parameters))
        self._handle = name or str(self._id)
        self._keep: list[Packed] = []
        self._final: tuple[list[dict[str, Any]], list[tuple[int, bool, Any]]] | None = None

    @property
    def _bridge(self) -> _bridge.Bridge:
        if self._open_bridge.ended and self.name:  # it outlives its Executor
            self._open_bridge = _bridge.Bridge((("dir", self._open_bridge.info["dir"]),), work=False)
            weakref.finalize(self, self._open_bridge.close).atexit = False
        return self._open_bridge

    def __len__(self) -> int:
        return len(self.parameters)

    def __getitem__(self, index: int) -> "Task[T]":
        return Task(self, range(len(self))[index])

    def __iter__(self) -> Iterator["Task[T]"]:
        return map(self.__getitem__, range(len(self)))

    def _records(self, selection: str = "", *flags: str) -> list[dict[str, Any]]:
        if self._final:
            return self._final[0]
        return [
            json.loads(line) for line in self._bridge.command("tasks", f"{self._id}{selection}", "--json", *flags).splitlines()
        ]

    def _progress(self) -> dict[str, Any]:
        progress: dict[str, Any] = {"pilots": 0, "pending": 0}
        if not self._final:
            progress = self._bridge.ask("progress", sweep=self._id)
            if sum(progress["counts"].values()) == len(self):
                return dict(progress)
        states = [record["state"] for record in self._own(self._records())]  # it has rows of earlier parameters too
        return {**progress, "counts": {state: states.count(state) for state in _display.STATES}}

    def _own(self, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [records[position] for position in self._positions]

    def counts(self) -> dict[str, int]:
        """Returns how many tasks are blocked, queued, running, done, failed and cancelled."""
        counts: dict[str, int] = self._progress()["counts"]
        return counts

    def _outcomes(
        self, indexes: Sequence[int], timeout: float | None, progress: bool | None, load: bool = True
    ) -> Iterator[tuple[int, bool, Any]]:
        if self._final:
            chosen = set(indexes)
            yield from (outcome for outcome in self._final[1] if outcome[0] in chosen)
            return
        wanted, bridge, fetch = {self._positions[index]: index for index in indexes}, self._bridge, _Fetch()
        deadline, meter = deadline_of(timeout), _display.Meter(self._handle, self._progress, progress)
        bridge.listen(self._id, fetch)
        try:
            if wanted:
                bridge.ask("collect", sweep=self._id, positions=list(wanted))
            while wanted:
                meter.update()
                try:
                    body = fetch.bodies.get(
                        timeout=_REFRESH if deadline is None else max(0.02, min(_REFRESH, deadline - time.monotonic()))
                    )
                except queue.Empty:
                    if deadline is not None and time.monotonic() >= deadline:
                        raise TimeoutError(f"{len(wanted)} tasks of sweep {self._handle} are unfinished; they go on") from None
                    continue
                if isinstance(body, str):
                    raise ScalerError(body)
                for position, kind, data in _bridge.outcomes(body):
                    if (index := wanted.pop(position, None)) is not None:
                        returned, value = _bridge.decode(kind, data, self._folder) if load else (True, None)
                        yield index, returned, value
        finally:
            bridge.ignore(self._id, fetch)
            meter.finish()

    def wait(self, timeout: float | None = None, *, progress: bool | None = None) -> dict[str, int]:
        """Waits until every task has ended, and returns the counts. An interrupt stops only the waiting."""
        for _ in self._outcomes(range(len(self)), timeout, progress, load=False):
            pass
        return self.counts()

    def as_completed(
        self, timeout: float | None = None, *, progress: bool | None = None
    ) -> Iterator[tuple[int, T | BaseException]]:
        """Yields the index of each task as it ends, with its result or exception."""
        return ((index, value) for index, _, value in self._outcomes(range(len(self)), timeout, progress))

    def results(self, timeout: float | None = None, *, return_exceptions: bool = False, progress: bool | None = None) -> list[T]:
        """Waits for every task, and returns the results in order, or raises the exception of the first that failed."""
        outcomes = sorted(self._outcomes(range(len(self)), timeout, progress), key=lambda outcome: outcome[0])
        failures = [(index, value) for index, returned, value in outcomes if not returned]
        if failures and not return_exceptions:
            index, error = failures[0]
            note = f"Task {index} of sweep {self._handle} is the first of {len(failures)} failures; see return_exceptions."
            error.__notes__ = [*getattr(error, "__notes__", ()), note]
            raise error
        return [value for _, _, value in outcomes]

    def to_dataframe(
        self, timeout: float | None = None, *, wait: bool = True, progress: bool | None = None
    ) -> "pandas.DataFrame":
        """Returns a row for each task: its parameters, its result, and how it ended. Dicts and Series become columns."""
        import pandas

        if wait:
            self.wait(timeout, progress=progress)
        records = self._own(self._records())
        done = [index for index, record in enumerate(records) if record["state"] == "done"]
        results = {index: value for index, _, value in self._outcomes(done, None, False)}
        rows = []
        for index, record in enumerate(records):
            row = _columns(self.parameters[index], "parameter")
            rest = _columns(results[index], "result") if index in results else {}
            for prefix, columns in (
                ("result_", rest),
                ("task_", {name: record[name] for name in ("state", "reason", "runtime_s")}),
            ):
                row.update({f"{prefix}{name}" if name in row else name: value for name, value in columns.items()})
            rows.append(row)
        return pandas.DataFrame(rows)

    def cancel(self) -> None:
        """Cancels the unfinished tasks, and stops those that run."""
        self._bridge.command("cancel", str(self._id))

    def retry(self, **needs: Any) -> None:
        """Runs the failed and cancelled tasks again, with new needs such as mem="32G"."""
        self._bridge.command("retry", str(self._id), *(f"--{name}={value}" for name, value in merged((), needs)))

    def remove(self) -> None:
        """Deletes the sweep with its results and logs."""
        self._bridge.command("rm", "--force", str(self._id))

    def _freeze(self) -> None:
        """Keeps the results of an unnamed sweep, which is about to be removed with its Executor."""
        with contextlib.suppress(ScalerError):
            outcomes = list(self._outcomes(range(len(self)), None, None))
            self._final = self._records(), outcomes

    def __repr__(self) -> str:
        try:
            return f"<sweep {self._handle}: {_display.summary(self._progress())}>"
        except ScalerError:
            return f"<sweep {self._handle}: removed>"

    def _repr_html_(self) -> str:
        progress = self._progress()
        failed = self._records("", "--state=failed") if progress["counts"]["failed"] else []
        first = self._records(f":0-{_display.SHOWN_TASKS - 1}")
        return _display.bar(self._handle, progress) + _display.table([r for r in failed if r["state"] == "failed"] or first)


class Task(Generic[T]):
    """One call of a sweep."""

    def __init__(self, sweep: Sweep[T], index: int) -> None:
        self._sweep, self._position = sweep, sweep._positions[index]
        self.index, self.parameter = index, sweep.parameters[index]

    def info(self) -> dict[str, Any]:
        """Returns what `scaler tasks --json` says of it: its state, node, runtime, peak memory and so on."""
        return next(record for record in self._sweep._records(f":{self._position}") if record["index"] == self._position)

    @property
    def state(self) -> str:
        return str(self.info()["state"])

    def log(self) -> str:
        """Returns what it has printed so far: its stdout, and then its stderr, which has its logging."""
        return self._sweep._bridge.log(self._sweep._id, self._position)

    def result(self, timeout: float | None = None) -> T:
        """Waits for it, and returns its result or raises its exception."""
        [(_, returned, value)] = self._sweep._outcomes([self.index], timeout, False)
        if not returned:
            raise value
        return value  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"<task {self.index} of sweep {self._sweep._handle}: {self.state}>"


def _columns(value: Any, name: str) -> dict[Any, Any]:
    if isinstance(value, Mapping) or type(value).__name__ == "Series":
        return dict(value.items())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return dict(value._asdict()) if hasattr(value, "_asdict") else {name: value}


def _rows(parameters: list[Any], packer: Packer, named: bool) -> tuple[list[str], bytes, list[Packed]]:
    """Returns the fields that the command line shows, the rows, and the pickles in them."""
    tables = [_columns(parameter, "parameter") for parameter in parameters]
    keys = sorted(tables[0], key=str)[:_SHOWN_FIELDS]
    if any(table.keys() != tables[0].keys() for table in tables):
        keys, tables = ["parameter"], [{"parameter": parameter} for parameter in parameters]
    rows, packs = [], [packer.pack((parameter,)) for parameter in parameters]
    for parameter, table, packed in zip(parameters, tables, packs, strict=True):
        shown = [_display.text(table[key], _SHOWN_LENGTH).encode(errors="replace") for key in keys]
        rows.append(_bridge.row([*shown, _code.fingerprint(parameter).encode() if named else b"", b"", packed.blob]))
    return list(map(str, keys)), b"".join(rows), packs


def submit(session: Session, kind: Kind, job: tuple[Any, ...], given: Iterable[Any], name: str, on_change: str) -> Sweep[Any]:
    if on_change not in ("error", "keep_done", "restart"):
        raise ValueError(f'on_change is {on_change!r}: give "error", "keep_done" or "restart"')
    is_table = "pandas" in sys.modules and isinstance(given, sys.modules["pandas"].DataFrame)
    if not (parameters := list(given.to_dict("records") if is_table else given)):  # type: ignore[attr-defined]
        raise ValueError("a sweep needs at least one parameter set")
    session.look_for_edits()
    packer = Packer(session.packer.folder, lasting=bool(name))
    packed = packer.pack(functools.partial(_objects.bound, *job))
    initializer = packer.pack(session.initializer) if session.initializer else Packed(b"")
    fields, rows, packs = _rows(parameters, packer, bool(name))
    packs += packed, initializer
    if any(pack.futures for pack in packs):
        raise TypeError("a sweep cannot wait for a future: pass its result, or name a sweep in after=")
    bridge = session.bridge
    if name and bridge.info["private"]:  # that server goes with the job
        bridge = _bridge.Bridge(session.site_options, name)
        session.before_close.append(bridge.close)
    send: Callable[[], Any] = functools.partial(
        bridge.ask,
        "submit",
        rows,
        name=name,
        fields=fields,
        onchange=on_change,
        display=f"{getattr(job[0], '__qualname__', type(job[0]).__name__)}()",
        code=_code.fingerprint((job, session.initializer)) if name else "",
        files={file.digest: file.path for pack in packs for file in pack.files} if name else {},
        **session.definition(kind, packed.blob, initializer.blob),
    )
    try:
        found = send()
    except SweepChanged as changed:
        if on_change != "restart":
            raise SweepChanged(
                f'{changed}. Pass on_change="keep_done" to keep the results so far, or on_change="restart" to delete them'
            ) from None
        bridge.command("rm", "--force", name)
        found = send()
    sweep = Sweep[Any](bridge, found, parameters, name)
    if not name:
        sweep._keep = packs
        session.before_close.append(sweep._freeze)
    return sweep


def attach(name: str, *, dir: str | os.PathLike[str] | None = None, config: str | os.PathLike[str] | None = None) -> Sweep[Any]:
    """Returns to a named sweep, from any process. Its parameters are all that it has ever been given."""
    bridge = _bridge.Bridge(merged((), {"dir": dir, "config": config}), name, work=False)
    try:
        found, body = bridge.request("attach", name=name)
        parameters = [_objects.load(data, found["objects"])[0] for _, _, data in _bridge.outcomes(body)]
    except BaseException:
        bridge.close()
        raise
    sweep = Sweep[Any](bridge, found, parameters, found["name"])
    weakref.finalize(sweep, bridge.close).atexit = False
    return sweep
