"""For torchrun. At the fourth step rank 1 indexes out of range, and so rank 0 fails too, in its next reduction."""

import torch
from torch import distributed, nn

distributed.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Embedding(100, 64), nn.Linear(64, 1)).cuda())
for step in range(10):
    tokens = torch.full((8,), 100 if (distributed.get_rank(), step) == (1, 3) else 1, device="cuda")
    model(tokens).sum().backward()
    torch.cuda.synchronize()
