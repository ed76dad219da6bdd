"""Lets a Python program talk to gputrace. Without the tracer, each call does nothing."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral

__all__ = ["log", "named_range", "pause", "print_mem_info", "range_begin", "range_end", "resume"]

_request = getattr(ctypes.CDLL(None), "gputrace_request", None) if sys.platform == "linux" else None
if _request is not None:
    _request.argtypes = [ctypes.c_int, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_int]
    _request.restype = None


def _encoded(text: object) -> bytes:
    return str(text).replace("\0", "\\0").encode(errors="backslashreplace")


def _send(what: int, text: object = "", file: str = "", number: int = 0) -> None:
    if _request is not None:
        _request(what, _encoded(text), _encoded(file), number)


def print_mem_info(message: str = "", device: int = -1) -> None:
    """Print the table of live memory and objects for a device, or with -1 for the current one."""
    # A program must not fail only when it is traced. PyTorch's devices have an `index`, and CuPy's an `id`.
    numbers = (device, getattr(device, "index", None), getattr(device, "id", None))
    _send(1, message, number=next((int(number) for number in numbers if isinstance(number, Integral)), -1))


def log(message: object, *values: object) -> None:
    """Write `message % values` into the trace, with the caller's file and line."""
    if _request is None:
        return
    try:
        text = str(message) % values if values else message
    except (TypeError, ValueError, OverflowError) as error:
        text = f"{message} (cannot be formatted with {values}: {error})"
    caller = sys._getframe(1)
    _send(2, text, caller.f_code.co_filename, caller.f_lineno)


def range_begin(name: str) -> None:
    """Begin a range. Ranges nest, and end on the thread that began them."""
    _send(3, name)


def range_end() -> None:
    """End the thread's innermost range."""
    _send(4)


@contextmanager
def named_range(name: str) -> Iterator[None]:
    """A range around a `with` block, or around each call of a decorated function."""
    range_begin(name)
    try:
        yield
    finally:
        range_end()


def pause() -> None:
    """Silence the live log of the whole process. Objects are still tracked, and a recording keeps everything."""
    _send(5)


def resume() -> None:
    """Undo `pause`."""
    _send(6)
