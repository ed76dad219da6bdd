"""fail.py SCENARIO: fails as Python programs do."""

import os
import sys

if sys.argv[1] == "fork":
    import cupy

    cupy.ones(3)  # parent
    if not os.fork():
        cupy.ones(1 << 20)  # child
    os.wait()
    sys.exit()

import torch

table = torch.zeros(10, device="cuda")
if sys.argv[1] == "index":
    indexes = torch.tensor([3, 12], device="cuda")
    picked = table[indexes]  # index
    print((picked + 1).tolist())  # print
kept = [torch.empty(8 << 30, dtype=torch.uint8, device="cuda") for _ in range(4)]  # kept
free = torch.cuda.mem_get_info()[0]
torch.empty(free + (16 << 30), dtype=torch.uint8, device="cuda")  # memory
