"""torch: layers, their gradients, and training."""

import math
from itertools import product
from typing import Any, Callable, List

from imagesmith.frameworks.torch.adapter import TorchDevice
from imagesmith.suite import reference as ref
from imagesmith.suite import shared
from imagesmith.suite.catalog import Checks

checks = Checks()
checks.include(shared.conv_forward, shared.conv_backward, shared.softmax)


@checks.define(since="1.5", min_arch=53)
def conv_fp16_channels_last(t: TorchDevice) -> None:
    def channels_last(array: Any) -> Any:
        return array.contiguous(memory_format=t.torch.channels_last)

    shared.convolve(t, "float16", backward=True, arrange=channels_last)


def _recurrent(t: TorchDevice, kind: str, gates: int, answer: Callable[..., List[float]]) -> None:
    w_input, w_hidden = ref.fractions(gates * 16 * 8), ref.fractions(gates * 16 * 16, 2)
    w_hidden, steps = [value / 4 for value in w_hidden], ref.fractions(10 * 8, 3)
    layer = getattr(t.torch.nn, kind)(8, 16, bias=False).to(t.place)
    with t.torch.no_grad():
        layer.weight_ih_l0.copy_(t.put(w_input, (-1, 8)))
        layer.weight_hh_l0.copy_(t.put(w_hidden, (-1, 16)))
    want = answer(ref.rows(steps, 8), w_input, w_hidden, 16)
    t.expect(layer(t.put(steps, (10, 1, 8)))[0], want, "hidden states", 5e-3)


@checks.define()
def lstm(t: TorchDevice) -> None:
    _recurrent(t, "LSTM", 4, ref.lstm)


@checks.define()
def gru(t: TorchDevice) -> None:
    _recurrent(t, "GRU", 3, ref.gru)


def _attention(t: TorchDevice, dtype: str, tolerance: float) -> None:
    query, key, value = (ref.fractions(32 * 64, seed) for seed in (1, 2, 3))
    q, k, v = (
        t.put(values, (1, 1, 32, 64), dtype).requires_grad_() for values in (query, key, value)
    )
    result = t.F.scaled_dot_product_attention(q, k, v, is_causal=True)
    t.expect(result, ref.causal_attention(query, key, value, 64), "output", tolerance)
    result.backward(t.torch.ones_like(result))
    gradients = ref.causal_attention_gradients(query, key, value, 64)
    for name, tensor, want in zip(("query", "key", "value"), (q, k, v), gradients):
        t.expect(tensor.grad, want, f"gradient of the {name}", 3 * tolerance)


@checks.define(version=2, since="2.0")
def attention(t: TorchDevice) -> None:
    _attention(t, "float32", 2e-3)


@checks.define(version=2, since="2.0", min_arch=53)
def attention_fp16(t: TorchDevice) -> None:
    """Half precision selects the fused kernels."""
    _attention(t, "float16", 1e-2)


@checks.define()
def layer_norm(t: TorchDevice) -> None:
    values = ref.fractions(16 * 512)
    want = ref.flat(map(ref.normalized, ref.rows(values, 512)))
    t.expect(t.F.layer_norm(t.put(values, (16, 512)), (512,)), want, "output", 1e-4)


@checks.define()
def batch_norm(t: TorchDevice) -> None:
    values = ref.fractions(8 * 256)
    result = t.torch.nn.BatchNorm2d(8).to(t.place)(t.put(values, (1, 8, 16, 16)))
    t.expect(result, ref.flat(map(ref.normalized, ref.rows(values, 256))), "output", 1e-4)


@checks.define()
def embedding(t: TorchDevice) -> None:
    table, tokens = ref.ints(50 * 4, -99, 99), ref.ints(4000, 0, 49, 2)
    weight = t.put(table, (50, 4)).requires_grad_()
    result = t.F.embedding(t.put(tokens, dtype="int64"), weight)
    t.expect(result, ref.flat(table[4 * token : 4 * token + 4] for token in tokens), "output")
    result.sum().backward()
    t.expect(weight.grad, ref.flat([count] * 4 for count in ref.counts(tokens, 50)), "gradient")


@checks.define()
def cross_entropy(t: TorchDevice) -> None:
    scores, labels = ref.fractions(32 * 10), ref.ints(32, 0, 9, 2)
    x, shares = (
        t.put(scores, (32, 10)).requires_grad_(),
        list(map(ref.softmax, ref.rows(scores, 10))),
    )
    loss = t.F.cross_entropy(x, t.put(labels, dtype="int64"), reduction="sum")
    t.expect(loss, [-sum(math.log(row[n]) for row, n in zip(shares, labels))], "loss", 1e-5)
    loss.backward()
    want = [row[k] - (k == label) for row, label in zip(shares, labels) for k in range(10)]
    t.expect(x.grad, want, "gradient", 1e-5)


def _ramp(t: TorchDevice, side: int) -> Any:
    """An image whose pixel (y, x) is y * side + x. Its size fills the largest thread blocks."""
    return t.arange(side * side, "float32").view(1, 1, side, side).requires_grad_()


@checks.define()
def upsample_bilinear(t: TorchDevice) -> None:
    image = _ramp(t, 129)
    result = t.F.interpolate(image, size=(257, 257), mode="bilinear", align_corners=True)
    t.expect(result, [(y * 129 + x) / 2 for y, x in product(range(257), repeat=2)], "output", 1e-5)
    result.sum().backward()
    share = [1.5] + [2] * 127 + [1.5]
    t.expect(image.grad, [a * b for a, b in product(share, share)], "gradient", 1e-5)


@checks.define()
def unfold(t: TorchDevice) -> None:
    image = _ramp(t, 96)
    result = t.F.unfold(image, 3)
    cells = product(range(3), range(3), range(94), range(94))
    t.expect(result, [(y + dy) * 96 + x + dx for dy, dx, y, x in cells], "patches")
    result.sum().backward()
    uses = [1, 2] + [3] * 92 + [2, 1]
    t.expect(image.grad, [a * b for a, b in product(uses, uses)], "gradient")


@checks.define()
def max_pool(t: TorchDevice) -> None:
    image = _ramp(t, 256)
    result = t.F.max_pool2d(image, 2)
    t.expect(result, [y * 256 + x for y, x in product(range(1, 256, 2), repeat=2)], "output")
    result.sum().backward()
    t.expect(image.grad, [y & x & 1 for y, x in product(range(256), repeat=2)], "gradient")


@checks.define()
def average_pool(t: TorchDevice) -> None:
    image = _ramp(t, 256)
    want = [y * 256 + x + 128.5 for y, x in product(range(0, 256, 2), repeat=2)]
    result = t.F.avg_pool2d(image, 2)
    t.expect(result, want, "output")
    t.expect(t.F.adaptive_avg_pool2d(image, 128), want, "adaptive output")
    result.sum().backward()
    t.expect(image.grad, [0.25] * 256 * 256, "gradient")


@checks.define(lane="workers")
def training_step(t: TorchDevice) -> None:
    """Five steps of gradient descent on two layers, beside the same sums done by hand."""
    inputs, targets = ref.fractions(32 * 8), ref.fractions(32, 2)
    first, second = ref.fractions(8 * 4, 3), ref.fractions(4, 4)
    x, y = t.put(inputs, (32, 8)), t.put(targets, (32, 1))
    w1, w2 = t.put(first, (8, 4)).requires_grad_(), t.put(second, (4, 1)).requires_grad_()
    optimizer = t.torch.optim.SGD([w1, w2], lr=0.25)
    for _ in range(5):
        optimizer.zero_grad()
        t.F.mse_loss(t.torch.tanh(x @ w1) @ w2, y).backward()
        optimizer.step()

        hidden = [math.tanh(value) for value in ref.matmul(inputs, first, 8)]
        errors = [(a - b) * 2 / 32 for a, b in zip(ref.matmul(hidden, second, 4), targets)]
        d_hidden = [errors[i // 4] * second[i % 4] * (1 - h * h) for i, h in enumerate(hidden)]
        d_first = ref.matmul(ref.transpose(inputs, 8), d_hidden, 32)
        d_second = ref.matmul(ref.transpose(hidden, 4), errors, 32)
        first = [value - 0.25 * slope for value, slope in zip(first, d_first)]
        second = [value - 0.25 * slope for value, slope in zip(second, d_second)]
    t.expect(w1, first, "first layer", 3e-3)
    t.expect(w2, second, "second layer", 3e-3)
