"""What can go wrong, other than an exception of the call's own."""

from concurrent.futures import BrokenExecutor


class ScalerError(BrokenExecutor):
    """The server refused a request, or the work cannot go on. The message says what to do."""


class SweepChanged(ScalerError, ValueError):
    """A sweep of that name exists, with another function, other data or other parameters."""


class TaskFailed(RuntimeError):
    """A call gave no answer: its process crashed, or was stopped for its time or memory."""
