"""A call that has been submitted, and how it gets from there to the queue."""

import concurrent.futures
import contextlib
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, InvalidStateError
from typing import Any, TypeVar

from . import _bridge, _objects, _worker
from ._errors import ScalerError
from ._options import merged
from ._pickling import Later, Packed
from ._session import Call, Kind, Outcome, Session, Stream

T = TypeVar("T")


class Future(concurrent.futures.Future[T]):
    """The result of a call. As an argument of another call, it stands for that result."""

    _place: tuple[Stream, int] | None = None
    _told_waiters = False

    def cancel(self) -> bool:
        """Cancels the call unless it has started."""
        if self._place is None:
            return self._cancel_here()
        stream, position = self._place
        stream.cancel([position], unstarted=True)
        return self.cancelled()

    def running(self) -> bool:
        if self._place is None or self.done():
            return False
        with contextlib.suppress(ScalerError):  # it may have ended meanwhile, and its sweep with it
            return bool(self._place[0].session.bridge.ask("running", sweep=self._place[0].sweep, positions=[self._place[1]]))
        return False

    def log(self) -> str:
        """Returns what the call has printed so far. An Executor keeps that for its latest 128 MiB of calls."""
        return self._place[0].session.bridge.log(self._place[0].sweep, self._place[1]) if self._place else ""

    def _cancel_here(self) -> bool:
        if not super().cancel():
            return False
        with self._condition:
            if not self._told_waiters:  # wait() and as_completed() learn of it only this way
                self._told_waiters = True
                self.set_running_or_notify_cancel()
        return True

    def _settle(self, outcome: Outcome) -> None:
        _, returned, value = outcome
        try:
            if returned:
                self.set_result(value)
            elif isinstance(value, CancelledError) and value.__cause__ is None:
                self._cancel_here()
            else:
                self.set_exception(value)
        except InvalidStateError:  # it was cancelled as it was being sent
            pass


class Plan:
    """A call that has not been queued, with those that must follow it on its node."""

    def __init__(self, session: Session, kind: Kind, function: Packed, arguments: Packed, future: Future[Any]) -> None:
        self.session, self.kind, self.function, self.arguments, self.future = session, kind, function, arguments, future
        self.leader: Plan | None = None
        self.followers: list[Plan] = []
        self._kept = os.urandom(12).hex()  # the file in which its followers find its result

    def family(self) -> list["Plan"]:
        return [self, *(plan for follower in self.followers for plan in follower.family())]

    def awaited(self) -> list[concurrent.futures.Future[Any]]:
        return [future for future in self.arguments.futures if not (self.leader and future is self.leader.future)]

    def call(self) -> Call:
        """Puts the results that it depends on into its arguments, or raises what they raised."""
        packer, function, arguments = self.session.packer, self.function, self.arguments
        if arguments.futures:
            kept = self.leader and Later(_objects.stored, _objects.named(self.leader._kept))
            values = [kept if self.leader and future is self.leader.future else future.result() for future in arguments.futures]
            arguments = packer.resolve(arguments, values)
        if self.followers:
            outer = packer.pack((self._kept, function.blob, arguments.blob))
            arguments, function = (
                Packed(outer.blob, outer.files + function.files + arguments.files),
                packer.pack(_worker.call_and_keep),
            )
        return Call(function, arguments, self.future._settle, None)


def start(session: Session, roots: Sequence[Plan]) -> None:
    """Queues each plan, with its followers, once the futures that they wait for have ended."""
    ready = []
    for root in roots:
        if waiting := {future for plan in root.family() for future in plan.awaited() if not future.done()}:
            _start_after(session, root, waiting)
        else:
            ready.append(root)
    _start_now(session, ready)


def _start_after(session: Session, root: Plan, waiting: set[concurrent.futures.Future[Any]]) -> None:
    lock = threading.Lock()

    def go() -> None:
        try:
            _start_now(session, [root])
        finally:
            session.count(-1)

    def on_done(future: concurrent.futures.Future[Any]) -> None:
        with lock:
            if future not in waiting:
                return
            waiting.remove(future)
            if future is not root.future and waiting != {root.future}:  # its own ends early only if it is cancelled
                return
            waiting.clear()
        _unwind(go)

    session.count(1)
    session.deferred.add(root.future)
    waiting.add(root.future)
    for future in list(waiting):
        future.add_done_callback(on_done)


_local = threading.local()


def _unwind(step: Any) -> None:
    """Runs steps one after another: a failure that runs down a long chain of calls would overflow the stack."""
    steps = vars(_local).setdefault("steps", [])
    steps.append(step)
    if len(steps) == 1:
        try:
            for next_step in steps:
                next_step()
        finally:
            steps.clear()


def _start_now(session: Session, roots: Sequence[Plan]) -> None:
    alike: dict[object, list[list[tuple[Plan, Call]]]] = {}
    for root in roots:
        family = root.family()
        with _failing(family):
            if root.future.cancelled():
                raise CancelledError
            shape = tuple((plan.kind, plan.leader and family.index(plan.leader)) for plan in family)
            calls = [(plan, plan.call()) for plan in family]
            alike.setdefault(shape, []).append(calls)
    for families in alike.values():
        with _failing([plan for family in families for plan, _ in family]):
            _send(session, list(zip(*families, strict=True)))


@contextlib.contextmanager
def _failing(plans: list[Plan]) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        for plan in plans:
            plan.future._settle((None, False, error))
        if isinstance(error, KeyboardInterrupt) and error.__cause__ is None:
            raise


def _send(session: Session, columns: list[tuple[tuple[Plan, Call], ...]]) -> None:
    """Queues families of one shape. With followers, each member is a sweep, and the first waits until all are known."""
    sweeps: dict[Plan, int] = {}
    for column in columns:
        model, calls = column[0][0], [call for _, call in column]
        if len(columns) == 1:
            stream, first = session.send(model.kind, calls)
        else:
            order = {"after_each": sweeps[model.leader], "same_node": True} if model.leader else {"paused": True}
            kind = model.kind._replace(options=merged(model.kind.options, order))
            body = b"".join(_bridge.row([b"", call.function.blob, call.arguments.blob]) for call in calls)
            sweeps[model] = session.bridge.ask("submit", body, display="Python calls", **session.definition(kind))["sweep"]
            stream = Stream(session, sweeps[model])
            session.count(len(calls))
            first = stream.expect(calls)
            session.bridge.ask("collect", sweep=stream.sweep)
        for position, (plan, _) in enumerate(column, first):
            plan.future._place = stream, position
    if sweeps:
        session.bridge.ask("resume", sweep=sweeps[columns[0][0][0]])
