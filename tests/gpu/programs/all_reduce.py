"""Starts NCCL under torchrun, and reduces one tensor."""

import torch
import torch.distributed

torch.distributed.init_process_group("nccl")
values = torch.ones(8, device="cuda")
torch.distributed.all_reduce(values)
assert values.sum().item() == 8
torch.distributed.destroy_process_group()
