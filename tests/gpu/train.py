"""Trains a small network. With --profile, the last line is the number of kernels that CUPTI saw."""

import os
import sys

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"

import torch
from torch import nn


def train():
    torch.manual_seed(1)
    torch.use_deterministic_algorithms(True)
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 14 * 14, 10)]
    model = nn.Sequential(*layers).cuda()
    optimiser = torch.optim.Adam(model.parameters())
    for _ in range(100):
        images = torch.randn(32, 3, 16, 16, device="cuda")
        loss = (model(images) - images.mean()).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        print(loss.item().hex())


if "--profile" in sys.argv:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        train()
        torch.cuda.synchronize()
    on_device = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    print(sum(not event.name.startswith(("Memcpy", "Memset")) for event in on_device))
else:
    train()
