"""One training step of a compiled transformer. The argument is the number of its layers."""

import sys

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, WORDS = 512, 8, 4096


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.RMSNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        heads = (
            self.qkv(self.attention_norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        )
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        gate, value = self.up(self.mlp_norm(x)).chunk(2, -1)
        return x + self.down(functional.silu(gate) * value)


blocks = [Block() for _ in range(int(sys.argv[1]))]
model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *blocks, nn.Linear(WIDTH, WORDS)).cuda()
words = torch.randint(WORDS, (4, 256), device="cuda")
with torch.autocast("cuda", torch.bfloat16):
    loss = functional.cross_entropy(torch.compile(model)(words).flatten(0, 1), words.flatten())
loss.backward()
torch.optim.SGD(model.parameters(), 0.1).step()
assert 7 < loss.item() < 12
