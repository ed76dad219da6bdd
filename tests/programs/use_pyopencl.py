import numpy as np
import pyopencl as cl
import pyopencl.array

context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
data = cl.array.to_device(queue, np.arange(1000, dtype=np.float32))
source = "kernel void triple(global float *x) { x[get_global_id(0)] *= 3; }"
cl.Program(context, source).build().triple(queue, data.shape, None, data.data)
print(float(cl.array.sum(data + 1).get()))
