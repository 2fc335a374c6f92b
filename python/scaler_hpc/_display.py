"""How sweeps look in a notebook or a terminal."""

import contextlib
import html
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ._errors import ScalerError

STATES = ("done", "failed", "cancelled", "running", "queued", "blocked")
SHOWN_TASKS = 10

_COLOURS = {"done": "#2e9e5b", "failed": "#d64541", "cancelled": "#999", "running": "#3b82d6"}
_INTERVAL = 0.5

Progress = Mapping[str, Any]


def text(value: Any, length: int) -> str:
    if not isinstance(value, (str, int, float, tuple, type(None))) and (shape := getattr(value, "shape", None)):
        return f"<{type(value).__name__} {shape}>"
    shown = str(value)
    return shown if len(shown) <= length else shown[: length - 3] + "..."


def summary(progress: Progress) -> str:
    parts = [f"{progress['counts'][state]:,} {state}" for state in STATES if progress["counts"][state]]
    if progress["counts"]["running"] or progress["counts"]["queued"]:
        parts.append(f"{progress['pilots']} pilot{'s' * (progress['pilots'] != 1)}")
        parts += [f"{progress['pending']} pending"] * bool(progress["pending"])
    return ", ".join(parts)


def bar(name: str, progress: Progress) -> str:
    counts = progress["counts"]
    total = max(1, sum(counts.values()))
    pieces = "".join(
        f'<div style="width:{100 * counts[state] / total:.2f}%;background:{colour}"></div>' for state, colour in _COLOURS.items()
    )
    return (
        f"<div><b>Sweep {html.escape(name)}</b>: {summary(progress)}"
        f'<div style="display:flex;height:10px;max-width:40em;margin:4px 0;background:#8883">{pieces}</div></div>'
    )


def table(records: Sequence[Mapping[str, Any]]) -> str:
    def row(tag: str, cells: Sequence[Any]) -> str:
        return (
            "<tr>" + "".join(f'<{tag} style="text-align:left">{html.escape(text(cell, 120))}</{tag}>' for cell in cells) + "</tr>"
        )

    rows = [row("th", ["task", "parameters", "state", "node", "seconds", "reason"])]
    for record in records[:SHOWN_TASKS]:
        parameters = ", ".join(f"{name}={value}" for name, value in record["params"].items())
        seconds = "" if record["runtime_s"] is None else f"{record['runtime_s']:.2f}"
        rows.append(row("td", [record["index"], parameters, record["state"], record["node"], seconds, record["reason"]]))
    return f"<table>{''.join(rows)}</table>"


class Meter:
    """Shows progress while someone waits: in a notebook, on a terminal, or wherever it is asked to."""

    def __init__(self, name: str, progress: Callable[[], Progress], wanted: bool | None) -> None:
        self._name, self._progress = name, progress
        self._notebook = "ipykernel" in sys.modules and sys.modules["IPython"].get_ipython() is not None
        self._wanted = (self._notebook or sys.stderr.isatty()) if wanted is None else wanted
        self._due, self._shown = time.monotonic() + _INTERVAL, False
        self._display: Any = None

    def update(self) -> None:
        if self._wanted and time.monotonic() >= self._due:
            self._draw("")
            self._due = time.monotonic() + _INTERVAL

    def finish(self) -> None:
        if self._shown:
            with contextlib.suppress(ScalerError):
                self._draw("\n")

    def _draw(self, end: str) -> None:
        progress, self._shown = self._progress(), True
        line = f"Sweep {self._name}: {summary(progress)}"
        if not self._notebook:
            print(f"\r{line}\x1b[K", end=end, file=sys.stderr, flush=True)
            return
        content = {"text/html": bar(self._name, progress), "text/plain": line}
        if self._display is None:
            self._display = sys.modules["IPython.display"].display(content, raw=True, display_id=True)
        else:
            self._display.update(content, raw=True)
