"""Errors as their programs word them, in made-up logs. Each has its flags and its first finding."""

SMI = "| NVIDIA-SMI {0}   Driver Version: {0}   CUDA Version: {1}   |\n|   0  {2}   Off |\n"
NVCC = "nvcc: NVIDIA (R) Cuda compiler driver\nCuda compilation tools, release {0}, V{0}.89\n"
TRACE = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n'
NO_IMAGE = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
ILLEGAL = "RuntimeError: CUDA error: an illegal memory access was encountered"
INSUFFICIENT = (
    "cudaErrorInsufficientDriver: CUDA driver version is insufficient for CUDA runtime version"
)
TF = "2021-03-01 {} I tensorflow/core/common_runtime/gpu/gpu_device.cc:1858] {}\n"
TF_MISSING = (
    "2022-01-01 10:00:00.1: W tensorflow/stream_executor/dso_loader.cc:64] Could not load dynamic "
    "library 'libcudnn.so.8'; dlerror: libcudnn.so.8: cannot open shared object file\n"
)
JITTOR = (
    "[i 0601 10:00:00.000000 00 compiler.py:951] Jittor(1.3.4.9) src: /env/jittor\n"
    "[i 0601 10:00:00.000000 00 __init__.py:411] Found nvcc(10.2.89) at /usr/local/cuda/bin/nvcc.\n"
    "[i 0601 10:00:00.000000 00 cuda_flags.cc:32] Found cuda archs: [80,]\n"
    "cudaFuncSetSharedMemConfig in file src/cuttkernel.cu: invalid device function\n"
)
TOPK = TRACE + "    best = torch.topk(scores.flatten(), 512)\n" + ILLEGAL
THRUST = TRACE + "    trtc.Exclusive_Scan(a, b)\nSystemError: An internal error happend\n"

FIVE_FAILURES = [
    (JITTOR, "", "toolkit-too-old"),
    (TOPK, "--framework torch==1.12.0+cu116 --gpu RTX3090", "known-bug"),
    (
        "ValueError: arch(sm_xy) is not passed, and we cannot detect it from env",
        "",
        "arch-undetected",
    ),
    (
        "tvm/src/runtime/cuda/cuda_device_api.cc:93 CUDA: initialization error",
        "",
        "fork-after-init",
    ),
    (
        "cuda runtime error (7) : too many resources requested for launch",
        "--arch 53",
        "launch-resources",
    ),
    ("Loading libnvrtc failed.\n" + THRUST, "", "library-missing"),
    (THRUST, "", "library-missing"),
    (THRUST, "--cuda 12.4 --driver 535", "driver-too-old"),
    ("cuModuleLoadDataEx() failed with Error code: 222\n" + THRUST, "", "driver-too-old"),
]

# The same words mean different things beside different facts.
REASONED = [
    ("nvcc fatal   : Unsupported gpu architecture 'compute_89'", "", "toolkit-too-old"),
    ("nvcc fatal   : Unsupported gpu architecture 'compute_30'", "", "arch-dropped"),
    ("nvcc fatal   : Unsupported gpu architecture 'compute_70'", "--cuda 8.0", "toolkit-too-old"),
    ("nvcc fatal   : Unsupported gpu architecture 'compute_70'", "--cuda 13.0", "arch-dropped"),
    ("nvcc fatal   : Unsupported gpu architecture 'compute_90a'", "--cuda 11.8", "toolkit-too-old"),
    ("nvcc fatal   : Unsupported gpu architecture 'compute_'", "", "arch-undetected"),
    (
        "nvrtc: error: invalid value for --gpu-architecture (-arch)",
        "--arch 61 --cuda 13.0",
        "arch-dropped",
    ),
    (NO_IMAGE, "--arch 80 --cuda 10.2", "toolkit-too-old"),
    (NO_IMAGE, "--arch 89 --cuda 11.3", "arch-not-built"),
    (NO_IMAGE, "--gpu 'GTX 1080' --framework torch==2.8.0+cu128", "arch-dropped"),
    (NO_IMAGE, "--gpu H100 --framework torch==2.0.1 --cuda 11.7", "toolkit-too-old"),
    (SMI.format("535.104.05", "12.2", "NVIDIA GeForce RTX 5090") + NO_IMAGE, "", "arch-not-built"),
    (
        NVCC.format("10.1") + "CUDA error: invalid device function",
        "--arch 75 --cuda 10.0",
        "library-mismatch",
    ),
    (SMI.format("470.82.01", "11.4", "Tesla T4") + INSUFFICIENT, "--cuda 12.1", "driver-too-old"),
    (SMI.format("550.54.14", "12.4", "Tesla T4") + INSUFFICIENT, "--cuda 12.1", "gpu-not-visible"),
    ("CUDNN_STATUS_EXECUTION_FAILED", "--gpu 'RTX 3090' --cuda 10.2", "toolkit-too-old"),
    ("CUDNN_STATUS_EXECUTION_FAILED", "--gpu V100 --cuda 12.8 --cudnn 9.12", "arch-dropped"),
    ("RuntimeError: cuFFT error: CUFFT_INTERNAL_ERROR", "--gpu RTX4090 --cuda 11.7", "known-bug"),
    ("Epoch 1/10", "--framework tensorflow --cuda 10.1 --gpu A100", "ptx-jit"),
    (
        TF.format("23:58:01.5:", "Adding visible gpu devices: 0")
        + TF.format("00:02:41.5:", "Device interconnect StreamExecutor with strength 1"),
        "",
        "ptx-jit",
    ),
    ("ImportError: libcuda.so.1: cannot open shared object file", "", "gpu-not-visible"),
    ("ImportError: libcusolver.so.11: cannot open shared object file", "", "library-missing"),
    (TF_MISSING, "", "library-missing"),
    (
        TF_MISSING + TRACE + "InvalidArgumentError: Incompatible shapes: [3] vs. [4]",
        "",
        "not-environment",
    ),
]

PLAIN = [
    ("Failed to initialize NVML: Driver/library version mismatch", "", "driver-mismatch"),
    ('could not select device driver "" with capabilities: [[gpu]]', "", "gpu-not-visible"),
    (
        "requirement error: unsatisfied condition: cuda>=12.4",
        "--driver 535 --arch 80",
        "driver-too-old",
    ),
    ("#error -- unsupported GNU version! gcc versions later than 12 are not", "", "host-compiler"),
    ("ImportError: /x/_C.so: undefined symbol: _ZN3c104cuda9SetDeviceEi", "", "library-mismatch"),
    ("AssertionError: Torch not compiled with CUDA enabled", "--arch 86", "cpu-only-build"),
    ("RuntimeError: Cannot re-initialize CUDA in forked subprocess.", "", "fork-after-init"),
    (
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
        "",
        "not-environment",
    ),
    (
        "ValueError: Shapes (None, 1) and (None, 10) are incompatible",
        "--python 2.7",
        "not-environment",
    ),
    ("DefaultCPUAllocator: not enough memory", "--cudnn 8902", "not-environment"),
    ("RuntimeError: CUDA error: device-side assert triggered", "", "not-environment"),
    (
        "RuntimeError: mat1 and mat2 shapes cannot be multiplied (4x3 and 5x2)",
        "",
        "not-environment",
    ),
]

NCCL = "w:7:9 [1] misc/shmutils.cc:88 NCCL WARN "
ON_CPU = (
    "WARNING:jax._src.xla_bridge:An NVIDIA GPU may be present on this machine, but a "
    "CUDA-enabled jaxlib is not installed. Falling back to cpu."
)
SYSTEM_CUDA = "LD_LIBRARY_PATH=/opt/cuda-12.1/lib64:/usr/lib\n"
BAD_GEMM = "RuntimeError: CUDA error: CUBLAS_STATUS_INVALID_VALUE when calling `cublasGemmEx(x)`"
NO_PTX = "CUDA error: the provided PTX was compiled with an unsupported toolchain."
GONE = "ImportError: {}: cannot open shared object file: No such file or directory\n"

SERVING_AND_TRAINING = [
    (TRACE + NCCL + "Error: failed to extend /dev/shm/nccl-a to 9 bytes", "", "shm-too-small"),
    ("DataLoader worker (pid 7) is killed by signal: Bus error.", "", "shm-too-small"),
    (TRACE + NCCL + "Duplicate GPU detected : rank 0 and rank 1", "", "not-environment"),
    (NCCL + "Bootstrap : no socket interface found", "", "not-environment"),
    (
        "2 GiB KV cache is needed, which is larger than the available KV cache memory",
        "",
        "not-environment",
    ),
    ("attention heads (14) must be divisible by tensor parallel size (4)", "", "not-environment"),
    (
        "Bfloat16 is only supported on GPUs with compute capability of at least 8.0",
        "",
        "not-environment",
    ),
    ("FlashAttention only supports Ampere GPUs or newer.", "--gpu T4", "not-environment"),
    ("RuntimeError: this kernel only supports Rubin GPUs", "--gpu H100", "not-environment"),
    ("ValueError: FP4 attention requires Rubin", "--gpu H100", "not-environment"),
    ("The server socket has failed to listen on any local network address", "", "not-environment"),
    ("OSError: You are trying to access a gated repo.", "", "not-environment"),
    ("error loading model: unknown model architecture: 'new'", "", "not-environment"),
    ("RuntimeError: FlashInfer requires sm75+", "--gpu V100", "arch-dropped"),
    ("RuntimeError: FlashInfer requires sm75+", "--gpu L4", "arch-undetected"),
    ("Triton Error [CUDA]: device kernel image is invalid", "--driver 470", "driver-too-old"),
    ("Triton Error [CUDA]: device kernel image is invalid", "--driver 570", "arch-not-built"),
    ("only support CUDA 10.0 or higher, but got CUDA version: 13.0", "", "library-mismatch"),
    ("xformers/hopper/flash_fwd_launch_template.h:9): invalid argument", "--arch 120", "known-bug"),
    ("Configured CUDA binary not found at libbitsandbytes_cuda131.so", "", "library-mismatch"),
    ("The engine plan file is generated on an incompatible device", "", "arch-not-built"),
    ("CUDA initialization failure with error: 35. Please check", "", "driver-too-old"),
    ("ModuleNotFoundError: No module named 'flash_attn'", "", "library-missing"),
    (GONE.format("libcufft.so.11"), "--cuda 12.4", "library-missing"),
    (GONE.format("libcufft.so.11"), "--cuda 13.0", "library-mismatch"),
    (GONE.format("libcudnn_ops_infer.so.8"), "--cudnn 9.1", "library-mismatch"),
    (GONE.format("libpython3.10.so.1.0"), "", "library-missing"),
    (
        "Configured CUDA binary not found at /bitsandbytes/bitsandbytes/libbitsandbytes_cuda121.so",
        "",
        "library-missing",
    ),
    ("ImportError: Requires einops version >=0.7 but got 0.6.", "", "library-mismatch"),
    (
        "Error 804: forward compatibility was attempted",
        "--cuda 13.0 --driver 550",
        "driver-too-old",
    ),
    ("[warning] the device does not support bf16\n" + NO_IMAGE, "", "arch-not-built"),
    (TRACE + "ValueError: top_p must be in (0, 1]", "", "not-environment"),
    (ON_CPU, "", "cpu-only-build"),
    ("RuntimeError: Unable to load cuDNN. Is it installed?\n" + ON_CPU, "", "library-missing"),
    (INSUFFICIENT + "\n" + ON_CPU, "", "driver-too-old"),
]

UNTOLD = [
    ("", ""),
    (TRACE + "KeyError: 'label'", "--gpu A100 --cuda 12.1 --driver 535"),
    (ILLEGAL, ""),
    ("Driver Version: 535.1 CUDA Version: " + "1" * 5000 + ".1", ""),
    (TOPK, "--framework torch==2.1.0"),
    ("RuntimeError: cuFFT error: CUFFT_INTERNAL_ERROR", "--gpu A100 --cuda 11.7"),
    ("RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED", "--arch 86 --cuda 11.8"),
    (SMI.format("580.65.06", "13.0", "Tesla V100-SXM2") + "done", ""),
    ("cuda:0 step 3 error: 0.35 loss 100\nHTTP error 803\nmake: *** [cuda_ops.o] Error 2", ""),
    ("curl error 35", ""),
    ("NCCL INFO NET/IB : No device found.\n" + SYSTEM_CUDA + "done", "--framework torch"),
]

ALL = [*FIVE_FAILURES, *REASONED, *PLAIN, *SERVING_AND_TRAINING]
