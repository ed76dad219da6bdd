"""leaks.c, through pyopencl and ctypes."""

import ctypes

import pyopencl as cl

context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
cuda = ctypes.CDLL("./libcuda.so.1")
kept = [cl.Buffer(context, 0, 1 << 20) for _ in range(16)]  # pool
ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
for _ in range(50):
    used = cl.Buffer(context, 0, 64)
    kept.append(cl.Buffer(context, 0, 1000))  # buffers
    kept.append(cl.enqueue_copy(queue, used, b"step"))  # events
    assert cuda.cuModuleLoadData(ctypes.byref(ctypes.c_void_p()), b"image") == 0  # modules
