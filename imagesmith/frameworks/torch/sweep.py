"""The sweep of `--deep`: compares GPU and CPU for each operator in torch's own test table."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import re
import sys
import types
import unittest
import warnings
from functools import partial
from itertools import islice
from typing import Any, Callable, Dict, Iterator, List, Optional
from unittest import mock

from imagesmith.frameworks.torch.adapter import TorchDevice
from imagesmith.suite.compare import NotComparable, WrongValue

_SAMPLES = 24  # the most samples of one operator that are compared
_MOST_MADE = 300  # the most samples that those are chosen from
_TOLERANCE = 1e-3  # as in torch's own comparison of GPU and CPU
_FOR_TESTS_ALONE = ("expecttest", "numpy", "setuptools", "yaml")  # the table imports these

# Operators for which two right answers can differ, by name.
_LEFT_OUT = {
    r"empty|resize_": "its values are not initialized",
    r"mm\.reduce": "it has no GPU kernel",
    r"as_strided": "it reads memory outside its input",
    r"jiterator|aten\._\w+_attention|_scaled_mm|without_cudnn": "it has no CPU kernel",
}


def component_of(name: str) -> Optional[str]:
    """Returns "cufft" for an operator that uses the driver's JIT by design, and else None."""
    return "cufft" if re.match(r"fft\.|i?stft", name) else None


def operators(t: TorchDevice) -> Dict[str, Callable[..., None]]:
    """Returns a check's function for each operator in torch's table, by the operator's name.

    It also turns TF32 and warnings off for this process.
    """
    warnings.simplefilter("ignore")
    t.torch.backends.cudnn.allow_tf32 = t.torch.backends.cuda.matmul.allow_tf32 = False
    t.torch.set_num_threads(1)  # the samples are tiny
    bodies: Dict[str, Callable[..., None]] = {}
    for op in _import_table():
        name = op.name
        if op.variant_test_name:
            name += "." + op.variant_test_name
        bodies[name] = partial(_check_operator, op, name)
    return bodies


class _AnyClass(type):
    """A metaclass whose classes have every attribute, each as a mock."""

    def __getattr__(cls, name: str) -> Any:
        return mock.MagicMock(name=name)


class _FakeModule(types.ModuleType):
    """A fake module that takes the place of a package which only torch's own tests use."""

    __version__ = "1.26.0"
    TestCase = unittest.TestCase
    lib = types.SimpleNamespace(NumpyVersion=str)

    def __getattr__(self, name: str) -> Any:
        """Returns a mock for any attribute, or a class where the table expects a type."""
        if name.startswith("__"):
            raise AttributeError(name)
        is_type = name in ("ndarray", "generic", "number", "bool_", "dtype")
        value = _AnyClass(name, (), {}) if is_type else mock.MagicMock(name=name)
        setattr(self, name, value)
        return value


class _FakeModuleFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """An import hook that gives a fake module for each of these packages and their submodules."""

    def __init__(self, packages: List[str]) -> None:
        self._packages = packages

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """Claims the import of any module in one of the faked packages."""
        if name.partition(".")[0] in self._packages:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec: Any) -> types.ModuleType:
        """Returns a new fake module."""
        return _FakeModule(spec.name)

    def exec_module(self, module: types.ModuleType) -> None:
        """Does nothing, because a fake module has no code to run."""


def _import_table() -> List[Any]:
    """Returns torch's table of operators. Packages that its import lacks are faked."""
    lacking = []
    for package in _FOR_TESTS_ALONE:
        if package not in sys.modules and not importlib.util.find_spec(package):
            lacking.append(package)
    sys.meta_path.append(_FakeModuleFinder(lacking))
    return list(importlib.import_module("torch.testing._internal.common_methods_invocations").op_db)


def _check_operator(op: Any, name: str, t: TorchDevice) -> None:
    """Compares one operator on the GPU and the CPU, and raises WrongValue if they differ.

    Raises NotComparable if the operator has no single right answer, or cannot run on both.
    """
    for pattern, why in _LEFT_OUT.items():
        if re.search(pattern, name):
            raise NotComparable(why)
    if _is_excused_by_torch(op):
        raise NotComparable("torch's own tests do not compare it with the CPU")
    torch = t.torch
    usual = (torch.float32, torch.int64, torch.complex64, torch.bool)
    on_both = op.supported_dtypes("cpu") & op.supported_dtypes("cuda")
    dtypes = [dtype for dtype in usual if dtype in on_both]
    if not dtypes:
        raise NotComparable("the CPU and the GPU share no type for it")
    dtype = dtypes[0]
    with t.reading():
        # An input may lie on a step of the function by chance. A fault shows with any seed.
        if _first_difference(op, t, dtype, seed=1):
            difference = _first_difference(op, t, dtype, seed=2)
            if difference:
                raise WrongValue(difference)


def _is_excused_by_torch(op: Any) -> bool:
    """Returns True if torch's own tests skip or alter their comparison with the CPU."""
    marks = [*op.decorators, *getattr(op, "skips", ())]
    return any(getattr(mark, "test_name", None) == "test_compare_cpu" for mark in marks)


def _first_difference(op: Any, t: TorchDevice, dtype: Any, seed: int) -> Optional[str]:
    """Runs an operator's samples on GPU and CPU, and describes the first difference, if any."""
    torch = t.torch
    compared = 0
    for number, sample in enumerate(_samples(op, t, dtype, seed)):
        arguments = [sample.input, *sample.args]
        try:
            cpu_arguments = _copy_to_cpu(torch, arguments)
            cpu_options = _copy_to_cpu(torch, sample.kwargs)
            want = _run_on_cpu(op, torch, cpu_arguments, cpu_options)
            want = sample.output_process_fn_grad(want)
        except NotComparable:
            raise
        except Exception:  # the CPU does not take this sample
            continue
        got = sample.output_process_fn_grad(op(*arguments, **sample.kwargs))
        on_gpu = list(_result_tensors(torch, got))
        on_cpu = list(_result_tensors(torch, want))
        if len(on_gpu) != len(on_cpu):
            return f"sample {number}: got {len(on_gpu)} results, and the CPU gives {len(on_cpu)}"
        for gpu_tensor, cpu_tensor in zip(on_gpu, on_cpu):
            difference = _describe_difference(torch, gpu_tensor, cpu_tensor)
            if difference:
                return f"sample {number}: {difference}"
            compared += cpu_tensor.numel()
    if not compared:
        raise NotComparable("no sample gave values on the CPU")
    return None


def _samples(op: Any, t: TorchDevice, dtype: Any, seed: int) -> List[Any]:
    """Returns up to 24 sample inputs for an operator, spread over those that torch offers.

    They are made on the GPU, so that torch's table offers what the GPU's kernel accepts.
    """
    t.torch.manual_seed(seed)  # `sample_inputs` would put its own seed in place of this
    try:
        samples = list(islice(op.sample_inputs_func(op, t.place, dtype, False), _MOST_MADE))
    except Exception as error:  # any operator that makes the samples has its own check
        if "CUDA" in str(error):
            raise
        raise NotComparable(f"its samples cannot be made: {type(error).__name__}") from error
    # The first ones are often the empty cases.
    not_empty = []
    for sample in samples:
        if not t.torch.is_tensor(sample.input) or sample.input.numel():
            not_empty.append(sample)
    step = len(not_empty) // _SAMPLES + 1
    return not_empty[::step]


def _copy_to_cpu(torch: Any, value: Any) -> Any:
    """Returns a copy of nested arguments, with every tensor and every `device` on the CPU."""
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, dict):
        copied = {}
        for key, item in value.items():
            if key == "device" and item:
                copied[key] = "cpu"
            else:
                copied[key] = _copy_to_cpu(torch, item)
        return copied
    if type(value) in (list, tuple):
        return type(value)(_copy_to_cpu(torch, item) for item in value)
    return value


def _run_on_cpu(op: Any, torch: Any, arguments: List[Any], options: Dict[str, Any]) -> Any:
    """Calls the operator on inputs that lie on the CPU, and returns its result.

    Raises NotComparable if the operator draws random numbers. The table resets the seed around such
    an operator, so the generator's state is compared around each inner call.
    """
    drew = []

    class Watch(importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode):  # type: ignore[misc]
        """A dispatch mode that sees every inner call of an operator."""

        def __torch_dispatch__(
            self, call: Any, kinds: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            """Runs one inner call, and notes whether that call drew random numbers."""
            is_seeded = torch.Tag.nondeterministic_seeded in call.tags
            before = torch.get_rng_state() if is_seeded else None
            result = call(*args, **(kwargs or {}))
            drew.append(is_seeded and not torch.equal(before, torch.get_rng_state()))
            return result

    with Watch():
        result = op(*arguments, **options)
    if any(drew):
        raise NotComparable("it draws random numbers")
    return result


def _result_tensors(torch: Any, result: Any) -> Iterator[Any]:
    """Yields each tensor and number in an operator's result, as a dense tensor on the CPU."""
    if isinstance(result, torch.Tensor):
        if result.layout != torch.strided:
            result = result.to_dense()
        yield result.detach().cpu()
    elif isinstance(result, (list, tuple)):
        for item in result:
            yield from _result_tensors(torch, item)
    elif isinstance(result, (int, float, complex)):
        yield torch.tensor(result)


def _describe_difference(torch: Any, got: Any, want: Any) -> Optional[str]:
    """Describes how two tensors differ in shape, type or values. Returns None if they match."""
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return (
            f"got {got.dtype} {list(got.shape)}, and the CPU gives {want.dtype} {list(want.shape)}"
        )
    if got.is_complex() or got.is_floating_point():
        wide = torch.complex128 if got.is_complex() else torch.float64
        same = torch.isclose(got.to(wide), want.to(wide), _TOLERANCE, _TOLERANCE, equal_nan=True)
    else:
        same = got == want
    if same.all():
        return None
    first_got = got[~same][0].item()
    first_wanted = want[~same][0].item()
    wrong = int((~same).sum())
    example = f"got {first_got!r}, and the CPU gives {first_wanted!r}"
    return f"{wrong} of {same.numel()} values differ; {example}"
