"""step CASE THREADS COUNT: prints the nanoseconds of a training step that launches bound, or of starting PyTorch."""

import sys
import time

start = time.perf_counter_ns()
import torch  # noqa: E402
from torch import nn  # noqa: E402

torch.ones(1, device="cuda").item()
if sys.argv[1] == "start":
    print(time.perf_counter_ns() - start)
    sys.exit()

model = nn.Sequential(*[layer for _ in range(8) for layer in (nn.Linear(64, 64), nn.LayerNorm(64), nn.GELU())]).cuda()
optimiser, inputs, times = torch.optim.Adam(model.parameters()), torch.randn(32, 64, device="cuda"), []
for _ in range(int(sys.argv[3])):
    start = time.perf_counter_ns()
    optimiser.zero_grad()
    loss = model(inputs).square().mean()
    loss.backward()
    optimiser.step()
    loss.item()
    times.append(time.perf_counter_ns() - start)
print(sorted(times)[len(times) // 2])
