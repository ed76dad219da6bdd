"""Imports PyTorch. With `kernel`, each of three children then prints the microseconds of its first kernel and failure."""

import ctypes
import os
import sys
import time

import torch


def measure(name, work):
    start = time.perf_counter_ns()
    work()
    print(f"{(time.perf_counter_ns() - start) / 1000}|{name}", flush=True)


def fail():
    assert ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(None, 0) != 0


for _ in range(3 if "kernel" in sys.argv else 0):
    if os.fork() == 0:
        measure("first kernel", lambda: torch.ones(1, device="cuda").item())
        measure("first failure", fail)
        os._exit(0)
    assert os.wait()[1] == 0
