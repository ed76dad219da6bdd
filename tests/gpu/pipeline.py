"""pipeline.py SCENARIO [STEP]: launches whose buffers are worth a look. At STEP, something goes wrong."""

import sys

scenario = sys.argv[1]
step = int(sys.argv[2]) if len(sys.argv) > 2 else 0

if scenario == "cupy":
    import cupy

    print((cupy.arange(5000, dtype="float32") * 3).get()[-1])
    sys.exit()

import torch

torch.manual_seed(0)

if scenario == "triton":
    import triton
    import triton.language as tl

    @triton.jit
    def double(source, target, count, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(target + at, 2 * tl.load(source + at, mask=at < count), mask=at < count)

    x = torch.arange(5000.0).cuda()
    y = torch.empty_like(x)
    double[(5,)](x, y, 5000, BLOCK=1024)
    print(y.cpu()[-1])

if scenario == "steps":
    # The operands come by copies, so that no launch's arguments tell two runs apart.
    offsets = torch.ones(51, 4096)
    offsets[step, 40:57] = -100 if step else 1
    offsets, x = offsets.cuda(), torch.ones(4096).cuda()
    for at in range(1, 51):
        x = x + offsets[at]
        x = x.sqrt()  # root
    print(x.cpu()[50])

if scenario == "train":
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    # What the allocator hands out next is full of NaN's bits.
    litter = [torch.full((size,), -1, dtype=torch.int32, device="cuda") for size in (1 << 18, 1 << 22)]
    del litter
    layers = [torch.nn.Embedding(100, 64), torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.LayerNorm(64)]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(64, 10)).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    for dtype in [torch.float16, torch.bfloat16] * 2:
        tokens = torch.randint(100, (33,), device="cuda")
        with torch.autocast("cuda", dtype):
            out = model(tokens)
            loss = torch.nn.functional.cross_entropy(out, tokens % 10)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        mixed = torch.where(out > 0, -tokens[:, None], -1).int() - 1
        extra = (out.double().exp() * mixed).float().to(dtype).t()[::2].sin() + (out.t()[::2] < 0)
    print(loss.item(), extra.float().sum().item())
