"""The adapter through which the checks use PyTorch."""

import contextlib
import importlib
import importlib.util
import os
import shutil
import sysconfig
from typing import Any, Callable, Dict, List, Optional, Sequence

from imagesmith.suite.compare import RanOnCpu
from imagesmith.suite.device import cudnn_version
from imagesmith.suite.operators import ArrayDevice

_MATH_BACKEND = 0


class TorchDevice(ArrayDevice):
    """A device that runs the checks with PyTorch."""

    place = "cuda"

    def __init__(self) -> None:
        super().__init__()
        self.torch: Any = importlib.import_module("torch")
        self.xp = self.torch  # it spells many operators as NumPy does
        self.F: Any = importlib.import_module("torch.nn.functional")

    def versions(self) -> Dict[str, Any]:
        """Returns the versions of torch, CUDA and cuDNN, and the archs that torch is built for."""
        torch = self.torch
        cudnn = None
        if torch.version.cuda:
            cudnn = torch.backends.cudnn.version()
        flags = None
        if hasattr(torch._C, "_cuda_getArchFlags"):
            flags = torch._C._cuda_getArchFlags()
        return {
            "version": str(torch.__version__),
            "cuda": torch.version.cuda,
            "cudnn": cudnn_version(cudnn) if cudnn else None,
            "archs": flags.split() if flags else None,
        }

    def open(self) -> None:
        """Starts CUDA, and makes tensors report their copies to the host from now on."""
        if not self.torch.cuda.is_available():
            raise RanOnCpu("torch.cuda.is_available() is False")
        self.torch.cuda.init()
        for name in ("cpu", "to", "tolist"):
            self._watch_copies(name)

    def _watch_copies(self, name: str) -> None:
        """Wraps the Tensor method with this name, so that it reports copies from GPU to host."""
        tensor_type = self.torch.Tensor
        original = getattr(tensor_type, name)

        def watched(tensor: Any, *arguments: Any, **options: Any) -> Any:
            """Calls the original method, and reports the size of any copy to the host."""
            result = original(tensor, *arguments, **options)
            from_gpu = type(tensor) is tensor_type and tensor.is_cuda
            if from_gpu and (name == "tolist" or result.device.type == "cpu"):
                self.forbid_detour(tensor.numel())
            return result

        setattr(tensor_type, name, watched)

    def put(self, values: Any, shape: Sequence[int] = (-1,), dtype: str = "float32") -> Any:
        """Returns a new array on the GPU, with these flat values in this shape and type."""
        tensor = self.torch.tensor(values, dtype=getattr(self.torch, dtype))
        return tensor.reshape(tuple(shape)).to(self.place)

    def arange(self, count: int, dtype: str = "int64") -> Any:
        return self.torch.arange(count, dtype=getattr(self.torch, dtype), device=self.place)

    def release_memory(self) -> None:
        """Frees the GPU memory that the framework has cached and does not use."""
        self.torch.cuda.empty_cache()

    def address_of(self, array: Any) -> Optional[int]:
        """Returns the address of the array's values, or None if the array is not on the GPU."""
        return int(array.data_ptr()) if array.is_cuda else None

    def to_list(self, array: Any) -> List[Any]:
        """Copies the array's values to the host, and returns them as a flat list."""
        return list(array.detach().reshape(-1).cpu().tolist())

    def slow_paths(self, on_gpu: bool) -> List[str]:
        """Returns which of "cudnn-off", "no-cudnn" and "math-attention" apply to this torch."""
        backends = self.torch.backends
        if not self.torch.version.cuda:
            return []
        names = []
        if not backends.cudnn.enabled:
            names.append("cudnn-off")
        elif not backends.cudnn.is_available():
            names.append("no-cudnn")
        if hasattr(self.F, "scaled_dot_product_attention") and self._attention_is_unfused(on_gpu):
            names.append("math-attention")
        return names

    def _attention_is_unfused(self, on_gpu: bool) -> bool:
        """Returns True if attention would use torch's slow math code, and no fused kernel."""
        if on_gpu and hasattr(self.torch, "_fused_sdp_choice"):
            query = self.torch.empty(1, 4, 128, 64, dtype=self.torch.half, device=self.place)
            with contextlib.suppress(RuntimeError):  # with no path at all, the checks fail
                return bool(self.torch._fused_sdp_choice(query, query, query) == _MATH_BACKEND)
        switches = self.torch.backends.cuda
        return not (switches.flash_sdp_enabled() or switches.mem_efficient_sdp_enabled())

    def has_nccl(self) -> bool:
        """Imports torch.distributed, and returns True if it has the NCCL backend."""
        distributed = importlib.import_module("torch.distributed")
        return bool(distributed.is_available() and distributed.is_nccl_available())

    def has_solvers(self) -> bool:
        """Returns True if torch has GPU code for its linear algebra.

        Before release 2, some of that code comes only from MAGMA.
        """
        is_old = self.torch.__version__.startswith("1.")
        return bool(self.torch.cuda.has_magma or not is_old)

    def has_compiler(self) -> bool:
        """Returns True if the image has a C compiler and Python.h, which Triton needs."""
        compilers = (os.environ.get("CC"), "gcc", "clang")
        header = os.path.join(sysconfig.get_config_var("INCLUDEPY") or "", "Python.h")
        has_c_compiler = any(shutil.which(name) for name in compilers if name)
        return has_c_compiler and os.path.exists(header)

    def has_triton(self) -> bool:
        """Returns True if Triton is installed."""
        return importlib.util.find_spec("triton") is not None

    def has_dynamo(self) -> bool:
        """Returns True if torch.compile is turned on, and works on this Python."""
        if "1" in (os.environ.get("TORCHDYNAMO_DISABLE"), os.environ.get("TORCH_COMPILE_DISABLE")):
            return False
        frames = importlib.import_module("torch._dynamo.eval_frame")
        try:
            frames.check_if_dynamo_supported()
        except RuntimeError:  # this release cannot compile on this Python
            return False
        return True

    def unique(self, data: Any, size: int) -> Any:
        """Returns the distinct values, and the count of each. `size` is how many there are."""
        return self.torch.unique(data, return_counts=True)

    def sort(self, data: Any) -> Any:
        return self.torch.sort(data)[0]

    def argsort(self, data: Any) -> Any:
        return self.torch.sort(data)[1]

    def topk(self, rows: Any, k: int) -> Any:
        """Returns the `k` largest values of each row in falling order, and their indices."""
        return self.torch.topk(rows, k)

    def cumsum(self, data: Any) -> Any:
        return self.torch.cumsum(data, 0)

    def flatnonzero(self, condition: Any, size: int) -> Any:
        """Returns the indices at which the condition is true. `size` is how many there are."""
        return self.torch.nonzero(condition)

    def transpose(self, matrix: Any) -> Any:
        return matrix.t().contiguous()

    def scatter(self, data: Any, places: Any) -> Any:
        """Returns a new array that has `data[i]` at index `places[i]`."""
        return self.torch.zeros_like(data).scatter(0, places, data)

    def segment_sum(self, data: Any, places: Any, bins: int) -> Any:
        """Returns `bins` sums, in which `data[i]` is added to the sum at index `places[i]`."""
        return data.new_zeros(bins).index_add(0, places, data)

    def eigvalsh(self, matrix: Any) -> Any:
        return self.torch.linalg.eigh(matrix)[0]

    def softmax(self, rows: Any) -> Any:
        return rows.softmax(1)

    def conv2d(self, image: Any, weight: Any) -> Any:
        return self.F.conv2d(image, weight)

    def conv2d_gradients(self, image: Any, weight: Any, upstream: Any) -> Any:
        """Returns the gradients of the image and the weight, given that of the output."""
        self.F.conv2d(image.requires_grad_(), weight.requires_grad_()).backward(upstream)
        return image.grad, weight.grad

    def uniform(self, seed: int, count: int) -> Any:
        """Returns `count` random numbers that are spread evenly between 0 and 1."""
        self.torch.manual_seed(seed)
        return self.torch.rand(count, device=self.place)

    def normal(self, seed: int, count: int) -> Any:
        """Returns `count` random numbers from the standard normal distribution."""
        self.torch.manual_seed(seed)
        return self.torch.randn(count, device=self.place)

    def jiterator(self, source: str) -> Any:
        """Returns an elementwise function that NVRTC compiles from this CUDA source."""
        return importlib.import_module("torch.cuda.jiterator")._create_jit_fn(source)

    def capture(self, work: Callable[[], Any]) -> Callable[[], Any]:
        """Records `work` as a CUDA graph, and returns a function that replays the graph.

        The returned function gives the result of `work`, which each replay writes again.
        """
        cuda = self.torch.cuda
        side = cuda.Stream()
        side.wait_stream(cuda.current_stream())
        with cuda.stream(side):
            work()
        cuda.synchronize()
        graph = cuda.CUDAGraph()
        with cuda.graph(graph):
            result = work()

        def replay() -> Any:
            """Launches the recorded graph again, and returns the result that it writes."""
            graph.replay()
            return result

        return replay

    def scaled_sum(self, factor: float) -> Any:
        """Returns NCCL's reduction that multiplies by `factor` before it adds; None if too old."""
        make_reduction = getattr(self.torch.distributed, "_make_nccl_premul_sum", None)
        if make_reduction and self.torch.cuda.nccl.version() >= (2, 11, 1):
            return make_reduction(factor)
        return None
