"""talk.c, through the Python module."""

import ctypes

import gputrace

cuda = ctypes.CDLL("./libcuda.so.1")
shown, hidden = ctypes.c_uint64(), ctypes.c_uint64()
with gputrace.named_range("step"):
    cuda.cuMemAlloc_v2(ctypes.byref(shown), 1024)
    gputrace.log("loss %.1f at step %d\nand more", 0.5, 3)
    gputrace.pause()
    cuda.cuMemAlloc_v2(ctypes.byref(hidden), 2048)
    cuda.cuInit(1)
    gputrace.resume()
    gputrace.print_mem_info("after the step")
gputrace.log("%300s", "long")
cuda.cuMemFree_v2(shown)
cuda.cuMemFree_v2(hidden)
