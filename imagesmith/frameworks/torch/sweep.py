"""`--deep`: a check for each operator in torch's own test table, GPU against CPU."""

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

_SAMPLES, _MOST_MADE = 24, 300  # of each operator
_TOLERANCE = 1e-3  # as in torch's own comparison of the two
_FOR_TESTS_ALONE = ("expecttest", "numpy", "setuptools", "yaml")  # the table imports these

# Operators for which two right answers can differ, by name.
_LEFT_OUT = {
    r"empty|resize_": "its values are not initialized",
    r"mm\.reduce": "it has no GPU kernel",
    r"as_strided": "it reads memory outside its input",
    r"jiterator|aten\._\w+_attention|_scaled_mm|without_cudnn": "it has no CPU kernel",
}


def component_of(name: str) -> Optional[str]:
    return "cufft" if re.match(r"fft\.|i?stft", name) else None


def operators(t: TorchDevice) -> Dict[str, Callable[..., None]]:
    """Returns the body of a check for each, by name."""
    warnings.simplefilter("ignore")
    t.torch.backends.cudnn.allow_tf32 = t.torch.backends.cuda.matmul.allow_tf32 = False
    t.torch.set_num_threads(1)  # the samples are tiny
    table = _import_table()
    names = (".".join(filter(None, (op.name, op.variant_test_name))) for op in table)
    return {name: partial(_check, op, name) for name, op in zip(names, table)}


class _AnyClass(type):
    def __getattr__(cls, name: str) -> Any:
        return mock.MagicMock(name=name)


class _StandIn(types.ModuleType):
    """Takes the place of a package that only torch's own tests use."""

    __version__ = "1.26.0"
    TestCase = unittest.TestCase
    lib = types.SimpleNamespace(NumpyVersion=str)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        is_type = name in ("ndarray", "generic", "number", "bool_", "dtype")
        value = _AnyClass(name, (), {}) if is_type else mock.MagicMock(name=name)
        setattr(self, name, value)
        return value


class _StandIns(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, packages: List[str]) -> None:
        self._packages = packages

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name.partition(".")[0] in self._packages:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec: Any) -> types.ModuleType:
        return _StandIn(spec.name)

    def exec_module(self, module: types.ModuleType) -> None:
        pass


def _import_table() -> List[Any]:
    lacking = [
        n for n in _FOR_TESTS_ALONE if n not in sys.modules and not importlib.util.find_spec(n)
    ]
    sys.meta_path.append(_StandIns(lacking))
    return list(importlib.import_module("torch.testing._internal.common_methods_invocations").op_db)


def _check(op: Any, name: str, t: TorchDevice) -> None:
    for pattern, why in _LEFT_OUT.items():
        if re.search(pattern, name):
            raise NotComparable(why)
    if _is_excused_by_torch(op):
        raise NotComparable("torch's own tests do not compare it with the CPU")
    torch = t.torch
    usual = (torch.float32, torch.int64, torch.complex64, torch.bool)
    on_both = op.supported_dtypes("cpu") & op.supported_dtypes("cuda")
    dtype = next((each for each in usual if each in on_both), None)
    if dtype is None:
        raise NotComparable("the CPU and the GPU share no type for it")
    with t.reading():
        # An input may lie on a step of the function by chance. A fault shows with any seed.
        if _first_difference(op, t, dtype, seed=1):
            difference = _first_difference(op, t, dtype, seed=2)
            if difference:
                raise WrongValue(difference)


def _is_excused_by_torch(op: Any) -> bool:
    marks = [*op.decorators, *getattr(op, "skips", ())]
    return any(getattr(mark, "test_name", None) == "test_compare_cpu" for mark in marks)


def _first_difference(op: Any, t: TorchDevice, dtype: Any, seed: int) -> Optional[str]:
    torch, compared = t.torch, 0
    for number, sample in enumerate(_samples(op, t, dtype, seed)):
        given = [sample.input, *sample.args]
        try:
            want = _on_cpu(op, torch, _copied(torch, given), _copied(torch, sample.kwargs))
            want = sample.output_process_fn_grad(want)
        except NotComparable:
            raise
        except Exception:  # the CPU does not take this sample
            continue
        got = sample.output_process_fn_grad(op(*given, **sample.kwargs))
        gots, wants = list(_tensors(torch, got)), list(_tensors(torch, want))
        if len(gots) != len(wants):
            return f"sample {number}: got {len(gots)} results, and the CPU gives {len(wants)}"
        for one, other in zip(gots, wants):
            difference = _difference(torch, one, other)
            if difference:
                return f"sample {number}: {difference}"
            compared += other.numel()
    if not compared:
        raise NotComparable("no sample gave values on the CPU")
    return None


def _samples(op: Any, t: TorchDevice, dtype: Any, seed: int) -> List[Any]:
    """They are made on the GPU, where the table knows what each operator takes."""
    t.torch.manual_seed(seed)  # `sample_inputs` would put its own seed in place of this
    try:
        samples = list(islice(op.sample_inputs_func(op, t.place, dtype, False), _MOST_MADE))
    except Exception as error:  # an operator that makes them has its own check
        if "CUDA" in str(error):
            raise
        raise NotComparable(f"its samples cannot be made: {type(error).__name__}") from error
    # The first ones are often the empty cases.
    samples = [s for s in samples if not t.torch.is_tensor(s.input) or s.input.numel()]
    return samples[:: len(samples) // _SAMPLES + 1]


def _copied(torch: Any, value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, dict):
        return {k: "cpu" if k == "device" and v else _copied(torch, v) for k, v in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_copied(torch, each) for each in value)
    return value


def _on_cpu(op: Any, torch: Any, given: List[Any], options: Dict[str, Any]) -> Any:
    """The table resets the seed around a random operator, so the generator is asked within."""
    drew = []

    class Watch(importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(
            self, call: Any, kinds: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            is_seeded = torch.Tag.nondeterministic_seeded in call.tags
            before = torch.get_rng_state() if is_seeded else None
            result = call(*args, **(kwargs or {}))
            drew.append(is_seeded and not torch.equal(before, torch.get_rng_state()))
            return result

    with Watch():
        result = op(*given, **options)
    if any(drew):
        raise NotComparable("it draws random numbers")
    return result


def _tensors(torch: Any, result: Any) -> Iterator[Any]:
    if isinstance(result, torch.Tensor):
        yield (result if result.layout == torch.strided else result.to_dense()).detach().cpu()
    elif isinstance(result, (list, tuple)):
        for each in result:
            yield from _tensors(torch, each)
    elif isinstance(result, (int, float, complex)):
        yield torch.tensor(result)


def _difference(torch: Any, got: Any, want: Any) -> Optional[str]:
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
    first, other = got[~same][0].item(), want[~same][0].item()
    wrong = int((~same).sum())
    return f"{wrong} of {same.numel()} values differ; got {first!r}, and the CPU gives {other!r}"
