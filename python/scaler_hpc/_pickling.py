"""Turns values into blobs."""

import contextlib
import functools
import hashlib
import io
import marshal
import os
import pickle
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from types import CodeType
from typing import Any, Generic, NamedTuple, TypeVar

import cloudpickle

from . import _objects

T = TypeVar("T")


def remove(path: str, owner: int | None = None) -> None:
    if owner in (None, os.getpid()):  # a fork's copy does not own the file
        with contextlib.suppress(OSError):
            os.remove(path)


class File:
    """A stored pickle, which is deleted with the last reference to it."""

    def __init__(self, folder: str, parts: list[Any], private: bool = True) -> None:
        self.private = private
        """It is one call's own, and goes when that has ended."""
        self.name = os.urandom(12).hex()
        self.path = os.path.join(folder, self.name)
        self.size = sum(map(len, parts))
        _objects.write(self.path, parts)
        weakref.finalize(self, remove, self.path, os.getpid()).atexit = False

    @functools.cached_property
    def digest(self) -> str:
        """A name that is the same for the same bytes."""
        digest = hashlib.sha256()
        with open(self.path, "rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
        return digest.hexdigest()


class Shared(Generic[T]):
    """Stands for an object that is stored once. A call that is given it, however deep in its arguments, gets the object."""

    def __init__(self, file: File) -> None:
        self._file = file

    def get(self) -> T:
        """Loads a copy."""
        value: T = _objects.read(self._file.path)
        return value

    def __reduce__(self) -> Any:
        raise TypeError("a shared object can only be passed to calls of the Executor that it came from")

    def __repr__(self) -> str:
        return f"<shared object of {self._file.size:,} bytes>"


class Later:
    """Becomes, when it is unpickled, what a function returns."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self.call = function, args

    def __reduce__(self) -> Any:
        return self.call


class Packed(NamedTuple):
    blob: bytes
    files: tuple[File, ...] = ()
    """Those that must exist for it to load."""
    futures: tuple[Future[Any], ...] = ()
    """Those whose results it has places for."""


class Packer:
    """Makes the blobs of one directory."""

    def __init__(self, folder: str, lasting: bool = False, substitute: Callable[[Any], Any] | None = None) -> None:
        self.folder = folder
        self.lasting = lasting
        """Files are named by their digest, so that a sweep that is submitted again stores nothing twice."""
        self.substitute = substitute

    def name(self, file: File) -> str:
        return file.digest if self.lasting else file.name

    def pack(self, value: Any, inline: int = _objects.INLINE) -> Packed:
        if _objects.is_plain(value):
            parts: list[Any] = [pickle.dumps(value, 5)]
            if len(parts[0]) <= inline:
                return Packed(parts[0])
            files: list[File] = []
            futures: list[Future[Any]] = []
        else:
            parts, files, futures = _Pickler.parts(self, value)
        if len(parts) == 1 and len(parts[0]) <= inline:
            return Packed(bytes(parts[0]), tuple(files), tuple(futures))
        file = File(self.folder, parts)
        return Packed(_objects.named(self.name(file)), (file, *files), tuple(futures))

    def resolve(self, packed: Packed, values: list[Any]) -> Packed:
        """Puts values in the places of the futures."""
        filled = self.pack(Later(_objects.with_dependencies, packed.blob, values))
        return Packed(filled.blob, filled.files + packed.files)

    def share(self, value: T) -> Shared[T]:
        parts, files, futures = _Pickler.parts(self, value)
        if files or futures:
            raise TypeError("a shared object cannot hold futures, or other shared objects")
        return Shared(File(self.folder, parts, private=False))


def parts_of(value: Any) -> list[Any]:
    """Returns a pickle, followed by its large buffers."""
    return _Pickler.parts(Packer(""), value)[0]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    packer: Packer
    files: list[File]
    futures: list[Future[Any]]

    @classmethod
    def parts(cls, packer: Packer, value: Any) -> tuple[list[Any], list[File], list[Future[Any]]]:
        stream, buffers = io.BytesIO(), []

        def in_band(buffer: pickle.PickleBuffer) -> bool:
            if small := buffer.raw().nbytes <= _objects.INLINE:
                return small
            buffers.append(buffer.raw())
            return False

        self = cls(stream, 5, buffer_callback=in_band)
        self.packer, self.files, self.futures = packer, [], []
        self.dump(value)
        return [stream.getvalue(), *buffers], self.files, self.futures

    def reducer_override(self, thing: Any) -> Any:
        if self.packer.substitute is not None:
            thing = self.packer.substitute(thing)
        if isinstance(thing, Shared):
            if not self.packer.lasting and os.path.dirname(thing._file.path) != self.packer.folder:
                return thing.__reduce__()
            self.files.append(thing._file)
            return _objects.shared, (self.packer.name(thing._file),)
        if isinstance(thing, Future) and self.packer.folder:
            self.futures.append(thing)
            return _objects.dependency, (len(self.futures) - 1,)
        if isinstance(thing, CodeType):  # with its file name, which cloudpickle leaves out, and tracebacks need
            return marshal.loads, (marshal.dumps(thing, 2),)
        reduced = super().reducer_override(thing)
        if isinstance(reduced, tuple) and len(reduced) == 6 and _objects.is_code(thing):
            return *reduced[:5], functools.partial(_objects.restore, reduced[5])
        return reduced
