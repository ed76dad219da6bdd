"""Trains eagerly, from a CUDA graph and compiled, and prints every loss. With a number of steps, it prints
the seconds that they took and the KiB by which the last four fifths grew the process."""

import os
import sys
import time
from pathlib import Path

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"

import torch
from torch import nn

torch.use_deterministic_algorithms(True)


def trainer(wrap=lambda model: model):
    torch.manual_seed(1)
    model = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.LayerNorm(256), nn.Linear(256, 64)).cuda()
    optimiser = torch.optim.Adam(model.parameters(), capturable=True)
    forward, inputs = wrap(model), torch.randn(32, 64, device="cuda")

    def step():
        optimiser.zero_grad()
        loss = (forward(inputs) - inputs).square().mean()
        loss.backward()
        optimiser.step()
        return loss.detach()

    return step


def graphed(step):
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step()
    return lambda: graph.replay() or loss


def compiled(mode):
    return trainer(lambda model: torch.compile(model, mode=mode))


if len(sys.argv) > 1:
    step, marks = trainer(), []
    for _ in range(5):
        for _ in range(int(sys.argv[1]) // 5):
            step().item()
        marks.append((time.monotonic(), int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0])))
    print((marks[-1][0] - marks[0][0]) * 5 / 4, marks[-1][1] - marks[0][1])
else:
    for make in [trainer, lambda: graphed(trainer()), lambda: compiled("default"), lambda: compiled("reduce-overhead")]:
        step = make()
        for _ in range(50):
            print(step().item().hex())
