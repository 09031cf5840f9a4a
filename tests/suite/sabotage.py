"""Makes one operator do nothing, or get one value slightly wrong."""

from functools import reduce

import numpy

from imagesmith.suite.device import Device
from imagesmith.suite.operators import ArrayDevice

# The operators of an adapter. Each one that a check calls is sabotaged in its turn.
ADAPTERS = sorted(
    name for name in vars(ArrayDevice).keys() - vars(Device).keys() - {"run"} if name[0] != "_"
)
# The share by which a value is off. Sums in half precision are compared within 10%.
ERROR, ERROR_IN_HALF = 0.03, 0.15
RANDOM = ("uniform", "normal")  # no one draw is wrong, so all of them are scaled


def sabotage(patch, device, path, fault):
    """`path` leads from the device to an operator. With `()` at its end, it makes an operator."""
    *owners, name = path.removesuffix("()").split(".")
    owner = reduce(getattr, owners, device)
    real = getattr(owner, name)

    def spoiled(operator):
        def call(*arguments, **options):
            return _call(device, operator, arguments, options, fault, name)

        return call

    if path.endswith("()"):
        patch.setattr(owner, name, lambda *given, **options: spoiled(real(*given, **options)))
    else:
        patch.setattr(owner, name, spoiled(real))


def _call(device, operator, arguments, options, fault, name):
    inputs = _arrays([arguments, list(options.values())])
    if name == "backward":  # it writes the gradients
        operator(*arguments, **options)
        for leaf in _leaves(arguments[0].grad_fn):
            _spoil(device, leaf.grad, [], fault, name)
        return None
    if name == "step":  # it writes the weights
        inputs = [weight for group in arguments[0].param_groups for weight in group["params"]]
    if name == "contiguous":  # its input has the right values already
        inputs = []
    before = [_read(array) for array in inputs]
    result = operator(*arguments, **options)
    for array, old in zip(inputs, before, strict=True):
        if not numpy.array_equal(_read(array), old):
            _spoil(device, array, [old], fault, name)
    return _map(lambda array: _spoil(device, array, before, fault, name), result)


def _spoil(device, array, inputs, fault, name):
    values = _read(array)
    if fault == "does nothing":  # an input comes back as it was, or a buffer stays blank
        alike = [old for old in inputs if (old.shape, old.dtype) == (values.shape, values.dtype)]
        return _write(device, array, alike[0] if alike else numpy.zeros_like(values))
    flat = values.reshape(-1)
    if name in RANDOM:
        flat *= 1 + ERROR
    elif values.dtype.kind in "iu":
        flat[-1] += 1
    else:
        error = ERROR_IN_HALF if values.dtype == "float16" else ERROR
        flat[-1] += error * max(1, abs(flat[-1]))
    return _write(device, array, flat.reshape(values.shape))


def _is_array(value):
    is_sparse = hasattr(value, "nnz") or "sparse" in str(getattr(value, "layout", ""))
    return hasattr(value, "shape") and hasattr(value, "dtype") and not is_sparse


def _arrays(value):
    if isinstance(value, list | tuple):
        return [array for each in value for array in _arrays(each)]
    return [value] if _is_array(value) else []


def _map(function, value):
    if isinstance(value, list | tuple):
        return [_map(function, each) for each in value]
    return function(value) if _is_array(value) else value


def _read(array):
    if hasattr(array, "detach"):
        array = array.detach().float() if "bfloat16" in str(array.dtype) else array.detach()
    values = numpy.array(array.numpy() if hasattr(array, "numpy") else array)
    return values.astype("float32") if values.dtype.name == "bfloat16" else values


def _write(device, array, values):
    """Changes the array itself, where the framework allows that."""
    if hasattr(array, "detach"):
        array.data.copy_(array.new_tensor(values))
    elif hasattr(array, "copyfrom"):
        array.copyfrom(values)
    elif isinstance(array, numpy.ndarray):
        array[...] = values
    else:
        return device.put(values, values.shape, array.dtype.name)
    return array


def _leaves(node):
    if hasattr(node, "variable"):
        return {node.variable}
    return {leaf for after, _ in node.next_functions if after for leaf in _leaves(after)}
