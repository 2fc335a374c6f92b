"""Values as they travel. A blob is a pickle, or the name of a file in the state directory that has one.

This is all that a worker needs to read them.
"""

import mmap
import os
import pickle
import struct
import sys
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import Any

INLINE = 256 << 10
"""The largest pickle that travels in the queue itself."""

MAX_OBJECT = 4 << 30
"""The most bytes that one argument list, result or shared object may have."""

_IN_FILE = b"@"  # no pickle starts with it
_ALIGN = 64
_ATOMS = frozenset([int, float, str, bytes, bool, type(None), complex])

# A worker's own state.
directory = ""
_shared: dict[str, Any] = {}
_dependencies: list[Sequence[Any]] = []
namespaces: dict[str, dict[str, Any]] = {}
"""By module, the globals of the function that was last sent by value."""
initialized: dict[str, dict[str, Any]] = {}
"""By module, the globals that the initializer has set. Each pickle has globals of its own, which would lack them."""


def is_plain(value: object) -> bool:
    """Whether the standard pickler, which is far quicker to start, gives the same as cloudpickle."""
    return type(value) in _ATOMS or (type(value) is tuple and _ATOMS.issuperset(map(type, value)))


def write(path: str, parts: Sequence[bytes | memoryview]) -> bytes:
    """Stores a pickle and its buffers for good, and returns the blob that names them."""
    sizes = [len(part) for part in parts]
    if sum(sizes) > MAX_OBJECT:
        raise ValueError(
            f"a value of {sum(sizes) / 2**30:.1f} GiB is over the limit of {MAX_OBJECT >> 30} GiB: pass a file's name"
        )
    partial = f"{path}.{os.urandom(4).hex()}"
    with open(partial, "wb") as file:
        file.write(struct.pack(f"<{1 + len(sizes)}Q", len(sizes), *sizes))
        for part in parts:
            file.write(bytes(-file.tell() % _ALIGN))
            file.write(part)
        file.flush()
        os.fdatasync(file.fileno())
    os.replace(partial, path)
    folder = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
    return named(os.path.basename(path))


def named(name: str) -> bytes:
    return _IN_FILE + name.encode()


def path_of(blob: bytes, folder: str) -> str | None:
    return os.path.join(folder, os.path.basename(blob[1:].decode())) if blob[:1] == _IN_FILE else None


def read(path: str, mapped: bool = False) -> Any:
    """Loads a file. Mapped, its arrays are read-only, and share their memory with every process on the node."""
    with open(path, "rb") as file:
        (count,) = struct.unpack("<Q", file.read(8))
        whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)) if mapped else None
        parts: list[Any] = []
        for size in struct.unpack(f"<{count}Q", file.read(8 * count)):
            start = file.seek(-file.tell() % _ALIGN, os.SEEK_CUR)
            if whole is not None:
                parts.append(whole[start : start + size])
                file.seek(size, os.SEEK_CUR)
            else:
                parts.append(bytearray(size))
                if file.readinto(parts[-1]) != size:
                    raise EOFError(f"{path} is cut short")
    return pickle.loads(parts[0], buffers=parts[1:])


def load(blob: bytes, folder: str) -> Any:
    if blob[0] == pickle.PROTO[0]:
        return pickle.loads(blob)
    return read(os.path.join(folder, os.path.basename(blob[1:].decode())))


# Pickles call what follows.


def shared(name: str) -> Any:
    if name not in _shared:
        for stale in [old for old in _shared if not os.path.exists(os.path.join(directory, old))]:
            del _shared[stale]
        _shared[name] = read(os.path.join(directory, name), mapped=True)
    return _shared[name]


def stored(blob: bytes) -> Any:
    return load(blob, directory)


def with_dependencies(blob: bytes, values: Sequence[Any]) -> Any:
    _dependencies.append(values)
    try:
        return stored(blob)
    finally:
        _dependencies.pop()


def dependency(number: int) -> Any:
    return _dependencies[-1][number]


def restore(set_state: Callable[[Any, Any], None], thing: Any, state: Any) -> None:
    """Finishes a function or class that was sent by value."""
    set_state(thing, state)
    if not directory:
        return
    if isinstance(thing, FunctionType):
        module = thing.__globals__.get("__name__", "")
        thing.__globals__.update(initialized.get(module, ()))
        namespaces[module] = thing.__globals__
    if thing.__module__ == "__main__":  # so that a call's own multiprocessing can pickle it by name
        setattr(sys.modules["__main__"], thing.__name__, thing)


def is_code(value: object) -> bool:
    return isinstance(value, (FunctionType, type, ModuleType))


def bound(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], parameter: Any) -> Any:
    return function(parameter, *args, **kwargs)
