"""allocate.py FRAMES THREADS COUNT: prints the nanoseconds that pyopencl takes to allocate and free a buffer."""

import sys
import time

import pyopencl as cl

context = cl.create_some_context(interactive=False)


def measure(frames, count):
    if frames:
        return measure(frames - 1, count)
    start = time.perf_counter_ns()
    for _ in range(count):
        cl.Buffer(context, 0, 4096)
    return (time.perf_counter_ns() - start) / count


print(measure(int(sys.argv[1]), int(sys.argv[3])))
