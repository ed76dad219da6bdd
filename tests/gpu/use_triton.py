import torch
import triton
import triton.language as tl


@triton.jit
def add_scaled(x, out, factor, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < size) * factor + 1, mask=at < size)


x = torch.arange(1000, dtype=torch.float32, device="cuda")
out = torch.empty_like(x)
add_scaled[(4,)](x, out, 2.5, 1000, BLOCK=256)
print(out.sum().item())
