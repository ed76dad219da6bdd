"""For each line of input, prints the nanoseconds of a training step that its launches bound. With `switch`, each line
holds the arguments of `choose` in switch.c."""

import ctypes
import sys
import time

import torch
from torch import nn

model = nn.Sequential(*[layer for _ in range(8) for layer in (nn.Linear(64, 64), nn.LayerNorm(64), nn.GELU())]).cuda()
optimiser, inputs = torch.optim.Adam(model.parameters()), torch.randn(32, 64, device="cuda")


def step():
    start = time.perf_counter_ns()
    optimiser.zero_grad()
    loss = model(inputs).square().mean()
    loss.backward()
    optimiser.step()
    loss.item()
    return time.perf_counter_ns() - start


for line in sys.stdin:
    if "switch" in sys.argv:
        ctypes.CDLL("./switch.so").choose(*map(int, line.split()))
    steps = 3 if "switch" in sys.argv else 9
    print(sorted(step() for _ in range(steps))[steps // 2], flush=True)
