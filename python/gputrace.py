"""Lets a Python program talk to gputrace. Without the tracer, each call does nothing."""

from __future__ import annotations

import ctypes
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["log", "named_range", "pause", "print_mem_info", "range_begin", "range_end", "resume"]

_request = getattr(ctypes.CDLL(None), "gputrace_request", None) if sys.platform == "linux" else None
if _request is not None:
    _request.argtypes = [ctypes.c_int, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_int]
    _request.restype = None


def _encoded(message: object, values: tuple[object, ...] = ()) -> bytes:
    try:
        # As in `logging`, one dictionary gives values by name.
        text = (
            str(message) % (values[0] if len(values) == 1 and isinstance(values[0], dict) else values)
            if values
            else str(message)
        )
    except Exception as error:  # noqa: BLE001 - a program must not fail only when it is traced.
        text = f"{message if isinstance(message, str) else type(message)} (cannot be formatted: {error!r})"
    return text.replace("\0", "\\0").encode(errors="backslashreplace")


def _send(what: int, text: object = None, number: int = 0) -> None:
    if _request is not None:
        _request(what, None if text is None else _encoded(text), None, number)


def print_mem_info(message: str = "", device: int = -1) -> None:
    """Print the table of live memory and objects for a device, or with -1 for the current one."""
    # PyTorch's and CuPy's devices, and "cuda:1", have their number as their last digits.
    number = re.search(r"(-?\d+)\D*$", _encoded(device).decode()) if _request is not None else None
    _send(1, message, max(-1, min(int(number[1]), 2**31 - 1)) if number else -1)


def log(message: object, *values: object) -> None:
    """Write `message % values` into the trace, with the caller's file and line."""
    if _request is not None:
        caller = sys._getframe().f_back or sys._getframe()
        _request(2, _encoded(message, values), _encoded(caller.f_code.co_filename), caller.f_lineno)


def range_begin(name: str) -> None:
    """Begin a range. Ranges nest, and end on the thread that began them."""
    _send(3, name)


def range_end() -> None:
    """End the thread's innermost range."""
    _send(4)


@contextmanager
def named_range(name: str) -> Iterator[None]:
    """A range around a `with` block. Those of asyncio tasks may overlap."""
    range_begin(name)
    try:
        yield
    finally:
        _send(4, name)


def pause() -> None:
    """Silence the live log of the whole process. Objects are still tracked, and a recording keeps everything."""
    _send(5)


def resume() -> None:
    """Undo `pause`."""
    _send(6)
