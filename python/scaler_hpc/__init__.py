"""Run Python calls on pilot jobs that grow and shrink with the work."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._errors import ScalerError, SweepChanged, TaskFailed
    from ._executor import Executor
    from ._future import Future
    from ._joblib import register_joblib
    from ._pickling import Shared
    from ._pool import Pool
    from ._sweep import Sweep, Task, attach

__all__ = [
    "Executor",
    "Future",
    "Pool",
    "ScalerError",
    "Shared",
    "Sweep",
    "SweepChanged",
    "Task",
    "TaskFailed",
    "attach",
    "register_joblib",
]

# Every worker imports this package, and needs none of these.
_HOMES = {
    "Executor": "_executor",
    "Future": "_future",
    "Pool": "_pool",
    "Shared": "_pickling",
    "register_joblib": "_joblib",
    **dict.fromkeys(["Sweep", "Task", "attach"], "_sweep"),
    **dict.fromkeys(["ScalerError", "SweepChanged", "TaskFailed"], "_errors"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
