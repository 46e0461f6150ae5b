"""The compiler's C API, include/meshc/compiler.h, through ctypes."""

import contextlib
import ctypes
import functools
import itertools
import os
from collections.abc import Iterable, Iterator
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from typing import Any, NamedTuple

from meshc import _native


class Error(Exception):
    """A failure in meshc. The message gives the place and the cause."""


class Argument(NamedTuple):
    """What a frontend knows of a parameter, and its module does not say."""

    name: str | None
    result: int  # That replaces it, or -1.


class Source(NamedTuple):
    name: str
    contents: bytes | None = None  # None to read the file of that name.
    arguments: tuple[Argument, ...] = ()


_OUT = ctypes.POINTER(c_void_p)
_ERROR = c_void_p

# The result's type, then those of the arguments.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "error_message": (c_char_p, _ERROR),
    "error_free": (None, _ERROR),
    "bytes_data": (c_void_p, c_void_p),
    "bytes_size": (c_size_t, c_void_p),
    "bytes_save": (_ERROR, c_void_p, c_char_p),
    "bytes_destroy": (None, c_void_p),
    "options_create": (_ERROR, _OUT),
    "options_set": (_ERROR, c_void_p, c_char_p, c_char_p),
    "options_destroy": (None, c_void_p),
    "program_create": (_ERROR, c_char_p, c_char_p, c_size_t, _OUT),
    "program_read_file": (_ERROR, c_char_p, _OUT),
    "program_describe_argument": (_ERROR, c_void_p, c_int, c_char_p, c_int),
    "program_destroy": (None, c_void_p),
    "plan_create": (_ERROR, c_void_p, c_void_p, _OUT),
    "plan_check_fit": (_ERROR, c_void_p),
    "plan_warning": (c_char_p, c_void_p, c_size_t),
    "plan_report": (_ERROR, c_void_p, c_char_p, _OUT),
    "plan_compile": (_ERROR, c_void_p, _OUT),
    "plan_destroy": (None, c_void_p),
}


@functools.cache
def _function(name: str) -> Any:
    # By indexing, which gives a new object, so that other users of the library keep their types.
    function = _native.library("compiler")[f"meshc_{name}"]
    function.restype, *argument_types = _SIGNATURES[name]
    function.argtypes = argument_types
    return function


def encode(text: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise ValueError(f"{text!r} has a null character in it")
    return encoded


def _decode(text: bytes) -> str:
    return text.decode(errors="replace")


def _take_message(error: int) -> str:
    message = _decode(_function("error_message")(error))
    _function("error_free")(error)
    return message


def check(error: int | None) -> None:
    if error:
        raise Error(_take_message(error))


def _call(name: str, *arguments: object) -> None:
    check(_function(name)(*arguments))


@contextlib.contextmanager
def _made(kind: str, maker: str, *arguments: object) -> Iterator[c_void_p]:
    """The meshc_<kind> that the function `maker` gives through its last argument."""
    handle = c_void_p()
    try:
        _call(maker, *arguments, ctypes.byref(handle))
        yield handle
    finally:
        _function(f"{kind}_destroy")(handle)


class Plan:
    def __init__(self, handle: c_void_p) -> None:
        self._handle = handle

    def why_unfit(self) -> str | None:
        error = _function("plan_check_fit")(self._handle)
        return _take_message(error) if error else None

    def warnings(self) -> tuple[str, ...]:
        lines = (_function("plan_warning")(self._handle, i) for i in itertools.count())
        return tuple(map(_decode, itertools.takewhile(lambda line: line is not None, lines)))

    def report(self, form: str) -> str:
        with _made("bytes", "plan_report", self._handle, encode(form)) as text:
            data, size = _function("bytes_data")(text), _function("bytes_size")(text)
            return _decode(ctypes.string_at(data, size))

    def compile_to(self, path: str | os.PathLike[str]) -> None:
        encoded = encode(path)
        with _made("bytes", "plan_compile", self._handle) as image:
            _call("bytes_save", image, encoded)


def _read(source: Source) -> contextlib.AbstractContextManager[c_void_p]:
    name, contents = encode(source.name), source.contents
    if contents is None:
        return _made("program", "program_read_file", name)
    return _made("program", "program_create", name, contents, len(contents))


@contextlib.contextmanager
def plan(source: Source, settings: Iterable[tuple[str, str]]) -> Iterator[Plan]:
    with _made("options", "options_create") as options:
        for name, value in settings:
            _call("options_set", options, encode(name), encode(value))
        with _read(source) as program:
            for number, (known_as, result) in enumerate(source.arguments):
                encoded = encode(known_as) if known_as else None
                _call("program_describe_argument", program, number, encoded, result)
            with _made("plan", "plan_create", program, options) as handle:
                yield Plan(handle)
