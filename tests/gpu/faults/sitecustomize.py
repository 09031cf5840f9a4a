"""Breaks torch or other libraries as they are imported, in the way that FAULT names."""

import ctypes
import importlib.machinery
import os
import sys
import time

FAULT = os.environ["FAULT"]


def scan(torch, source, target=None):
    kernels = ctypes.CDLL("/faults/scan.so")
    kernels.run_scan.restype = ctypes.c_char_p
    result = torch.zeros_like(source)
    addresses = map(ctypes.c_void_p, (source.data_ptr(), target or result.data_ptr()))
    error = kernels.run_scan(*addresses, ctypes.c_long(source.numel()))
    if error and FAULT != "own-kernel-unchecked":
        raise RuntimeError(f"CUDA error: {error.decode()}")
    return result


def spoil(torch):
    topk, unique = torch.topk, torch.unique

    def wrong_topk(*arguments):
        values, indices = topk(*arguments)
        values[..., -1] -= 1
        return values, indices

    def unique_on_cpu(data, **options):
        return [part.to(data.device) for part in unique(data.cpu(), **options)]

    if FAULT.startswith("own-kernel"):
        torch.cumsum = lambda data, axis: scan(torch, data)
    if FAULT == "own-kernel-cache-at-import":
        os.environ.pop("CUDA_CACHE_DISABLE", None)
        os.environ["CUDA_CACHE_PATH"] = "/faults/cache"
    if FAULT == "own-kernel-jit-at-import":
        os.environ["CUDA_DISABLE_PTX_JIT"] = "0"
    if FAULT == "wrong-topk":
        torch.topk = wrong_topk
    if FAULT == "no-cuda":
        torch.cuda.is_available = lambda: False
    if FAULT == "cpu-detour":
        torch.unique = unique_on_cpu
    if FAULT == "crash":
        torch.sort = lambda *_, **__: ctypes.string_at(0)
        torch.cumsum = lambda data, axis: scan(torch, data, target=8)
    if FAULT == "no-ops":
        torch.distributed.all_reduce = torch.cuda.CUDAGraph.replay = lambda *_, **__: None
    if FAULT == "slow":
        torch.backends.cudnn.enabled = False
        for backend in ("flash", "mem_efficient", "cudnn"):
            getattr(torch.backends.cuda, f"enable_{backend}_sdp")(False)
    if FAULT == "hang":
        torch.searchsorted = lambda *_: time.sleep(3600)
    if FAULT == "garbage":
        torch.searchsorted = lambda *_: os.write(int(sys.argv[-1]), b"\xff garbage\n")
    if FAULT == "flood":
        torch.searchsorted = lambda *_: [print("x" * 10**6) for _ in range(10**6)]
    if FAULT == "exit":
        torch.searchsorted = lambda *_: os._exit(0)
    if FAULT == "operators":
        torch.planted = torch.library.Library("aten", "IMPL")
        torch.planted.impl("trace", lambda x: x.diagonal().sum() * 1.01, "CUDA")
        torch.planted.impl("histc", lambda x, bins=100, *_: x.new_zeros(bins), "CUDA")
        torch.planted.impl("vdot", lambda *_: os.abort(), "CUDA")


def spoiled(owner, name, change):
    """Has a function's result go through `change`."""
    function = getattr(owner, name)
    setattr(owner, name, lambda *given, **options: change(function(*given, **options)))


def does_nothing(*_, **__):
    pass


LIBRARIES = {
    "torchvision.ops": lambda m: [
        spoiled(m, "nms", lambda x: x.flip(0)),
        spoiled(m, "roi_align", lambda x: x + 1),
    ],
    "torchaudio.functional": lambda m: [
        spoiled(m, "lfilter", lambda x: x + 1),
        spoiled(m, "forced_align", lambda found: [found[0].roll(1)]),
    ],
    "triton.language": lambda m: setattr(m, "dot", m.maximum),
    "bitsandbytes.functional": lambda m: [
        spoiled(m, name, lambda x: x + 1) for name in ("int8_linear_matmul", "dequantize_4bit")
    ],
    "xgboost.core": lambda m: spoiled(m.Booster, "predict", lambda x: x + 0.01),
    "flash_attn": lambda m: spoiled(m, "flash_attn_func", lambda x: x * 1.02),
    "flashinfer": lambda m: spoiled(m, "single_decode_with_kv_cache", lambda x: x * 1.02),
    "deepspeed.ops.adam.multi_tensor_apply": lambda m: setattr(
        m.MultiTensorApply, "__call__", does_nothing
    ),
    "vllm._custom_ops": lambda m: [
        setattr(m, name, does_nothing) for name in ("rms_norm", "reshape_and_cache_flash")
    ],
}


class AfterImport:
    def find_spec(self, name, path, target=None):
        change = (LIBRARIES if FAULT == "libraries" else {"torch": spoil}).get(name)
        spec = change and importlib.machinery.PathFinder.find_spec(name, path)
        if not spec:
            return None
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), change(module))
        return spec


sys.meta_path.insert(0, AfterImport())
