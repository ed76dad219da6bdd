"""Prints what PyTorch has reserved, each time that it asks for gputrace's table."""

import gputrace
import torch


def compare(message):
    print(torch.cuda.memory_reserved())
    gputrace.print_mem_info(message)


large = torch.empty(1000 << 20, dtype=torch.uint8, device="cuda")  # large
compare("one tensor")
model = torch.nn.Sequential(*[torch.nn.Linear(2048, 2048) for _ in range(4)]).cuda()
optimizer = torch.optim.Adam(model.parameters())
for _ in range(20):
    loss = model(torch.ones(8192, 2048, device="cuda")).sum()  # forward
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
compare("trained")
del large
torch.cuda.empty_cache()
compare("emptied")
graph, batch = torch.cuda.CUDAGraph(), torch.ones(8192, 2048, device="cuda")
with torch.cuda.graph(graph), torch.no_grad():
    output = model(batch)
graph.replay()
compare("captured")
