"""Checks of torch's layers, their gradients, and training."""

import math
from itertools import product
from typing import Any, Callable, List, Tuple

from imagesmith.frameworks.torch.adapter import TorchDevice
from imagesmith.suite import reference as ref
from imagesmith.suite import shared
from imagesmith.suite.catalog import Checks

checks = Checks()
checks.include(shared.conv_forward, shared.conv_backward, shared.softmax)


@checks.define(since="1.5", min_arch=53)
def conv_fp16_channels_last(t: TorchDevice) -> None:
    """Checks a float16 convolution and its gradients, with the channels last in memory."""

    def channels_last(array: Any) -> Any:
        """Returns the same tensor with its channels last in memory."""
        return array.contiguous(memory_format=t.torch.channels_last)

    shared.convolve(t, "float16", backward=True, arrange=channels_last)


def _check_recurrent_layer(
    t: TorchDevice, kind: str, gates: int, answer: Callable[..., List[float]]
) -> None:
    """Checks the hidden states of torch.nn's LSTM or GRU, named by `kind`, over ten steps.

    `answer` is the function in `reference` that computes the right states.
    """
    w_input = ref.fractions(gates * 16 * 8)
    w_hidden = [value / 4 for value in ref.fractions(gates * 16 * 16, 2)]
    steps = ref.fractions(10 * 8, 3)
    layer = getattr(t.torch.nn, kind)(8, 16, bias=False).to(t.place)
    with t.torch.no_grad():
        layer.weight_ih_l0.copy_(t.put(w_input, (-1, 8)))
        layer.weight_hh_l0.copy_(t.put(w_hidden, (-1, 16)))
    want = answer(ref.rows(steps, 8), w_input, w_hidden, 16)
    t.expect(layer(t.put(steps, (10, 1, 8)))[0], want, "hidden states", 5e-3)


@checks.define()
def lstm(t: TorchDevice) -> None:
    """Checks the hidden states of an LSTM layer."""
    _check_recurrent_layer(t, "LSTM", 4, ref.lstm)


@checks.define()
def gru(t: TorchDevice) -> None:
    """Checks the hidden states of a GRU layer."""
    _check_recurrent_layer(t, "GRU", 3, ref.gru)


def _check_attention(t: TorchDevice, dtype: str, tolerance: float) -> None:
    """Checks the output and the three gradients of causal attention in this type."""
    query = ref.fractions(32 * 64, 1)
    key = ref.fractions(32 * 64, 2)
    value = ref.fractions(32 * 64, 3)
    q = t.put(query, (1, 1, 32, 64), dtype).requires_grad_()
    k = t.put(key, (1, 1, 32, 64), dtype).requires_grad_()
    v = t.put(value, (1, 1, 32, 64), dtype).requires_grad_()
    result = t.F.scaled_dot_product_attention(q, k, v, is_causal=True)
    t.expect(result, ref.causal_attention(query, key, value, 64), "output", tolerance)
    result.backward(t.torch.ones_like(result))
    gradients = ref.causal_attention_gradients(query, key, value, 64)
    for name, tensor, want in zip(("query", "key", "value"), (q, k, v), gradients):
        t.expect(tensor.grad, want, f"gradient of the {name}", 3 * tolerance)


@checks.define(version=2, since="2.0")
def attention(t: TorchDevice) -> None:
    """Checks causal attention and its gradients in float32."""
    _check_attention(t, "float32", 2e-3)


@checks.define(version=2, since="2.0", min_arch=53)
def attention_fp16(t: TorchDevice) -> None:
    """Checks causal attention and its gradients in float16, which selects the fused kernels."""
    _check_attention(t, "float16", 1e-2)


@checks.define()
def layer_norm(t: TorchDevice) -> None:
    """Checks layer normalization of each row."""
    values = ref.fractions(16 * 512)
    want = ref.flat(map(ref.normalized, ref.rows(values, 512)))
    t.expect(t.F.layer_norm(t.put(values, (16, 512)), (512,)), want, "output", 1e-4)


@checks.define()
def batch_norm(t: TorchDevice) -> None:
    """Checks batch normalization of each channel, in training mode."""
    values = ref.fractions(8 * 256)
    result = t.torch.nn.BatchNorm2d(8).to(t.place)(t.put(values, (1, 8, 16, 16)))
    t.expect(result, ref.flat(map(ref.normalized, ref.rows(values, 256))), "output", 1e-4)


@checks.define()
def embedding(t: TorchDevice) -> None:
    """Checks looking tokens up in an embedding table, and the table's gradient."""
    table = ref.ints(50 * 4, -99, 99)
    tokens = ref.ints(4000, 0, 49, 2)
    weight = t.put(table, (50, 4)).requires_grad_()
    result = t.F.embedding(t.put(tokens, dtype="int64"), weight)
    t.expect(result, ref.flat(table[4 * token : 4 * token + 4] for token in tokens), "output")
    result.sum().backward()
    t.expect(weight.grad, ref.flat([count] * 4 for count in ref.counts(tokens, 50)), "gradient")


@checks.define()
def cross_entropy(t: TorchDevice) -> None:
    """Checks the cross-entropy loss and its gradient."""
    scores = ref.fractions(32 * 10)
    labels = ref.ints(32, 0, 9, 2)
    x = t.put(scores, (32, 10)).requires_grad_()
    shares = list(map(ref.softmax, ref.rows(scores, 10)))
    loss = t.F.cross_entropy(x, t.put(labels, dtype="int64"), reduction="sum")
    log_likelihoods = [math.log(row[label]) for row, label in zip(shares, labels)]
    t.expect(loss, [-sum(log_likelihoods)], "loss", 1e-5)
    loss.backward()
    want = []
    for row, label in zip(shares, labels):
        want += [row[k] - (k == label) for k in range(10)]
    t.expect(x.grad, want, "gradient", 1e-5)


def _ramp_image(t: TorchDevice, side: int) -> Any:
    """Returns a square image whose pixel (y, x) is y * side + x, and which takes a gradient.

    The callers choose sizes that fill the largest thread blocks.
    """
    return t.arange(side * side, "float32").view(1, 1, side, side).requires_grad_()


@checks.define()
def upsample_bilinear(t: TorchDevice) -> None:
    """Checks bilinear upsampling from 129x129 to 257x257, and its gradient."""
    image = _ramp_image(t, 129)
    result = t.F.interpolate(image, size=(257, 257), mode="bilinear", align_corners=True)
    t.expect(result, [(y * 129 + x) / 2 for y, x in product(range(257), repeat=2)], "output", 1e-5)
    result.sum().backward()
    share = [1.5] + [2] * 127 + [1.5]
    t.expect(image.grad, [a * b for a, b in product(share, share)], "gradient", 1e-5)


@checks.define()
def unfold(t: TorchDevice) -> None:
    """Checks cutting an image into 3x3 patches, and the gradient of that."""
    image = _ramp_image(t, 96)
    result = t.F.unfold(image, 3)
    cells = product(range(3), range(3), range(94), range(94))
    t.expect(result, [(y + dy) * 96 + x + dx for dy, dx, y, x in cells], "patches")
    result.sum().backward()
    uses = [1, 2] + [3] * 92 + [2, 1]
    t.expect(image.grad, [a * b for a, b in product(uses, uses)], "gradient")


@checks.define()
def max_pool(t: TorchDevice) -> None:
    """Checks 2x2 max pooling and its gradient."""
    image = _ramp_image(t, 256)
    result = t.F.max_pool2d(image, 2)
    t.expect(result, [y * 256 + x for y, x in product(range(1, 256, 2), repeat=2)], "output")
    result.sum().backward()
    t.expect(image.grad, [y & x & 1 for y, x in product(range(256), repeat=2)], "gradient")


@checks.define()
def average_pool(t: TorchDevice) -> None:
    """Checks 2x2 average pooling, its gradient, and adaptive average pooling."""
    image = _ramp_image(t, 256)
    want = [y * 256 + x + 128.5 for y, x in product(range(0, 256, 2), repeat=2)]
    result = t.F.avg_pool2d(image, 2)
    t.expect(result, want, "output")
    t.expect(t.F.adaptive_avg_pool2d(image, 128), want, "adaptive output")
    result.sum().backward()
    t.expect(image.grad, [0.25] * 256 * 256, "gradient")


@checks.define(lane="workers")
def training_step(t: TorchDevice) -> None:
    """Checks five steps of gradient descent on two layers, against the same steps in Python."""
    inputs = ref.fractions(32 * 8)
    targets = ref.fractions(32, 2)
    first = ref.fractions(8 * 4, 3)
    second = ref.fractions(4, 4)
    x = t.put(inputs, (32, 8))
    y = t.put(targets, (32, 1))
    w1 = t.put(first, (8, 4)).requires_grad_()
    w2 = t.put(second, (4, 1)).requires_grad_()
    optimizer = t.torch.optim.SGD([w1, w2], lr=0.25)
    for _ in range(5):
        optimizer.zero_grad()
        t.F.mse_loss(t.torch.tanh(x @ w1) @ w2, y).backward()
        optimizer.step()
        first, second = _descend_in_python(inputs, targets, first, second)
    t.expect(w1, first, "first layer", 3e-3)
    t.expect(w2, second, "second layer", 3e-3)


def _descend_in_python(
    inputs: List[float], targets: List[float], first: List[float], second: List[float]
) -> Tuple[List[float], List[float]]:
    """Returns the weights of both layers of `training_step` after one step of gradient descent."""
    hidden = [math.tanh(value) for value in ref.matmul(inputs, first, 8)]
    errors = [(a - b) * 2 / 32 for a, b in zip(ref.matmul(hidden, second, 4), targets)]
    d_hidden = [errors[i // 4] * second[i % 4] * (1 - h * h) for i, h in enumerate(hidden)]
    d_first = ref.matmul(ref.transpose(inputs, 8), d_hidden, 32)
    d_second = ref.matmul(ref.transpose(hidden, 4), errors, 32)
    new_first = [value - 0.25 * slope for value, slope in zip(first, d_first)]
    new_second = [value - 0.25 * slope for value, slope in zip(second, d_second)]
    return new_first, new_second
