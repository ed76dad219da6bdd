"""Allocates from every kind of Python frame. ctypes releases the GIL for each call, and another thread runs."""

import asyncio
import ctypes
import sys
import threading

cuda = ctypes.CDLL("./libcuda.so.1")


def allocate(size):
    assert cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(size)) == 0  # allocate


def generate():
    yield allocate(2)  # 2


async def wait():
    allocate(3)  # 3


class Tensor:
    def __init__(self):
        allocate(4)  # 4


def größe_的():
    allocate(5)  # 5


def in_thread():
    allocate(6)  # 6


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def callback(_):
    allocate(7)  # 7


def churn():
    while not done.is_set():
        exec("x = [1] * 100")  # noqa: S102


done = threading.Event()
sys.setswitchinterval(1e-5)
threading.Thread(target=churn).start()
allocate(1)  # 1
list(generate())
asyncio.run(wait())
for _ in range(100):
    Tensor()  # construct
größe_的()
thread = threading.Thread(target=in_thread)
thread.start()
thread.join()
cuda.cuLaunchHostFunc(None, callback, None)  # launch
for line in range(1, 30):
    exec(compile("\n" * line + f"allocate({100 + line})", f"cell{line}", "exec"))  # noqa: S102
done.set()
