"""Checks of DeepSpeed's fused optimizer."""

import importlib
import math

from imagesmith.frameworks.torch.adapter import TorchDevice
from imagesmith.suite import reference as ref
from imagesmith.suite.catalog import Checks
from imagesmith.suite.compare import Lacks, RanOnCpu

checks = Checks()


@checks.define(needs=("kernels",), extra_seconds=300)
def fused_adam(t: TorchDevice) -> None:
    """Checks one step of the FusedAdam optimizer.

    Adam's first step moves each weight by the learning rate, against the sign of its gradient.
    """
    if importlib.import_module("deepspeed.accelerator").get_accelerator().device_name() != "cuda":
        raise RanOnCpu("DeepSpeed took another accelerator than CUDA")
    built = importlib.import_module("deepspeed.git_version_info").installed_ops
    if not (built.get("fused_adam") or t.has_nvcc()):
        raise Lacks("kernels")
    values = ref.ints(5000, -99, 99)
    slopes = [2 * n + 1 for n in ref.ints(5000, -9, 8, 2)]
    weights = t.put(values).requires_grad_()
    weights.grad = t.put(slopes)
    importlib.import_module("deepspeed.ops.adam").FusedAdam([weights], lr=0.5).step()
    moved = [value - math.copysign(0.5, slope) for value, slope in zip(values, slopes)]
    t.expect(weights, moved, "the weights", 1e-5)
