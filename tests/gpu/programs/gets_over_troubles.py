"""Logs troubles that it gets over. Then it fails a check, or with `memory` runs out of memory."""

import sys
import traceback

import torch

torch.ones(8, device="cuda").sum().item()
print("NameResolutionError; using the cached model. CUPTI is not needed.")
try:
    torch.empty(2**40, device="cuda")
except torch.OutOfMemoryError:
    if "memory" in sys.argv:
        raise
    traceback.print_exc()
    print("config 3 ran out of memory, skipped")
raise AssertionError("the loss is too high")
