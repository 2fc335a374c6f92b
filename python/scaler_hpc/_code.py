"""What the user's code consists of: where workers find it, and whether it has changed."""

import contextlib
import functools
import hashlib
import operator
import os
import pickle
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from . import _objects
from ._pickling import Shared

_MISSING = object()


@functools.cache
def _installed() -> tuple[str, ...]:
    roots = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"), os.path.dirname(__file__)]
    return (*roots, os.path.dirname(os.__file__))


def is_own(path: str | None) -> bool:
    """Whether a path is the user's, and not part of Python or an installed package."""
    return isinstance(path, str) and not path.startswith(_installed()) and "-packages" not in path and not path.endswith(".zip")


def _file_of(module: object) -> str | None:
    path = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    return path if is_own(path) and module is not sys.modules["__main__"] else None


class OwnModules:
    """Tells when one of the user's modules has been edited, so that warm workers must not be used."""

    def __init__(self) -> None:
        self._count = self._edits = 0
        self._stamps: dict[ModuleType, tuple[int, int] | None] = {}

    def edits(self) -> int:
        if self._count != len(sys.modules):
            self._count = len(sys.modules)
            for module in list(sys.modules.values()):
                if _file_of(module) and module not in self._stamps:
                    self._stamps[module] = self._stamp(module)
        for module, stamp in self._stamps.items():
            if (now := self._stamp(module)) != stamp:
                self._stamps[module], self._edits = now, self._edits + 1
                with contextlib.suppress(OSError, AttributeError, TypeError):
                    os.remove(module.__cached__)  # it would pass for current after an edit within the same second
        return self._edits

    @staticmethod
    def _stamp(module: ModuleType) -> tuple[int, int] | None:
        with contextlib.suppress(OSError):
            status = os.stat(module.__file__ or "")
            return status.st_mtime_ns, status.st_size
        return None


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _by_name(thing: Any) -> bool:
    """Whether a function or class is pickled as its name."""
    found: Any = sys.modules.get(thing.__module__)
    for part in thing.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is thing and thing.__module__ != "__main__"


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _references(function: FunctionType, names: list[str]) -> list[Any]:
    return [
        function.__code__,
        function.__defaults__,
        *[function.__globals__.get(name, _MISSING) for name in names],
        *map(_contents, function.__closure__ or ()),
        *(function.__kwdefaults__ or {}).values(),
        *vars(function).values(),
    ]


class Snapshot:
    """All that a function's pickle depends on, if none of that can change in place."""

    def __init__(self) -> None:
        self._seen: dict[FunctionType, tuple[list[str], list[Any]]] = {}

    def take(self, thing: Any) -> bool:
        if thing is _MISSING or _objects.is_plain(thing) or isinstance(thing, CodeType):
            return True
        if isinstance(thing, BuiltinFunctionType):
            return thing.__self__ is None or isinstance(thing.__self__, ModuleType)
        if isinstance(thing, ModuleType):
            return "__file__" in vars(thing) or thing.__name__ in sys.builtin_module_names
        if not isinstance(thing, (FunctionType, type)):
            return False
        if _by_name(thing) and thing.__module__ not in sys.modules["cloudpickle"].list_registry_pickle_by_value():
            return True
        if isinstance(thing, type):
            return False
        if thing not in self._seen:
            names = list(set(_names(thing.__code__)))
            self._seen[thing] = names, _references(thing, names)
            return all(map(self.take, self._seen[thing][1]))
        return True

    def holds(self) -> bool:
        for function, (names, before) in self._seen.items():
            now = _references(function, names)
            if len(now) != len(before) or not all(map(operator.is_, now, before)):
                return False
        return True


def fingerprint(value: Any) -> str:
    """Returns a digest that is the same in every run for the same code and data, as pickles are not."""
    return _Fingerprint().of(value).hex()[:32]


class _Fingerprint:
    def __init__(self) -> None:
        self._open: dict[int, int] = {}
        self._code: dict[int, tuple[Any, bytes]] = {}

    def of(self, value: Any) -> bytes:
        if type(value) in (int, float, str, bool, type(None), complex):
            return hashlib.sha256(
                f"{value:x}".encode() if type(value) is int else repr(value).encode(errors="backslashreplace") + b"."
            ).digest()
        if type(value) in (bytes, bytearray, pickle.PickleBuffer):
            return hashlib.sha256(value.raw() if isinstance(value, pickle.PickleBuffer) else value).digest()[::-1]
        if id(value) in self._code:
            return self._code[id(value)][1]
        if id(value) in self._open:  # a cycle
            return bytes([len(self._open) - self._open[id(value)]] if len(self._open) < 256 else [0])
        self._open[id(value)] = len(self._open)
        digest = hashlib.sha256(type(value).__name__.encode())
        for part in self._parts(value):
            digest.update(part)
        del self._open[id(value)]
        if _objects.is_code(value):
            self._code[id(value)] = value, digest.digest()
        return digest.digest()

    def _parts(self, value: Any) -> Iterable[bytes]:
        if type(value) in (set, frozenset):
            return sorted(map(self.of, value))
        if type(value) in (dict, MappingProxyType):
            return sorted(self.of(key) + self.of(item) for key, item in value.items())
        return map(self.of, value if type(value) in (tuple, list) else _makeup(value))


_CLASS_NOISE = frozenset(
    ["__dict__", "__weakref__", "__doc__", "__firstlineno__", "_abc_impl", "__slotnames__", "__annotations__"]
)


def _makeup(value: Any) -> list[Any]:
    """Lists what decides how a value behaves. Line numbers and file names do not."""
    if isinstance(value, Shared):
        return [_objects.read(value._file.path, mapped=True)]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_argcount]
    if isinstance(value, ModuleType):
        if (path := _file_of(value)) is None:
            return [value.__name__]
        homes = {
            getattr(thing, "__module__", None) or thing.__name__ for thing in vars(value).values() if _objects.is_code(thing)
        }
        return [Path(path).read_bytes(), [sys.modules[name] for name in sorted(homes) if _file_of(sys.modules.get(name))]]
    if isinstance(value, (FunctionType, type)):
        home = sys.modules.get(value.__module__)
        if _by_name(value) or (isinstance(value, type) and value.__module__ == "builtins"):
            return [home, value.__qualname__]
        if isinstance(value, FunctionType):
            return [None if part is _MISSING else part for part in _references(value, sorted(set(_names(value.__code__))))]
        return [value.__name__, value.__bases__, {name: part for name, part in vars(value).items() if name not in _CLASS_NOISE}]
    reduce = sys.modules["cloudpickle"].Pickler.dispatch_table.get(type(value))
    reduced = reduce(value) if reduce else value.__reduce_ex__(5)
    return [reduced] if isinstance(reduced, str) else [list(part) if isinstance(part, Iterator) else part for part in reduced]
