"""The Jetson scripts, and small source trees for them to work on."""

import runpy
from pathlib import Path

ROOT = Path(__file__).parents[3]
EDIT_TORCH = ROOT / "dockerfiles/jetson/edit-torch"
EDITS = runpy.run_path(str(EDIT_TORCH))["EDITS"]

KERNEL_UTILS = "aten/src/ATen/cuda/detail/KernelUtils.h"
THREADS = "constexpr int CUDA_NUM_THREADS = 1024;\n"


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def read_tree(root):
    return {str(p.relative_to(root)): p.read_text() for p in root.rglob("*") if p.is_file()}
