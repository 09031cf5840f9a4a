"""Shared checks of the layers of neural networks, their gradients, and training."""

from typing import Any, Callable

from imagesmith.suite import reference as ref
from imagesmith.suite.catalog import check
from imagesmith.suite.compare import expect
from imagesmith.suite.operators import ArrayDevice


def convolve(
    t: ArrayDevice, dtype: str, backward: bool, arrange: Callable[[Any], Any] = lambda x: x
) -> None:
    """Checks a 3x3 convolution in this type, and with `backward` its gradients too.

    `arrange` may give the inputs another layout in memory.
    """
    image = ref.ints(8 * 12 * 12, -2, 2)
    weight = ref.ints(8 * 8 * 9, -2, 2, 2)
    upstream = ref.ints(8 * 10 * 10, -1, 1, 3)
    output, d_image, d_weight = ref.conv2d(image, weight, upstream, 8, 12)
    x = arrange(t.put(image, (1, 8, 12, 12), dtype))
    w = arrange(t.put(weight, (8, 8, 3, 3), dtype))
    tolerance = 0.02 if dtype == "float32" else 0.1  # Winograd and FFT algorithms round
    t.expect(t.conv2d(x, w), output, "output", tolerance)
    if backward:
        of_image, of_weight = t.conv2d_gradients(x, w, t.put(upstream, (1, 8, 10, 10), dtype))
        t.expect(of_image, d_image, "gradient of the input", tolerance)
        t.expect(of_weight, d_weight, "gradient of the weight", tolerance)


@check()
def conv_forward(t: ArrayDevice) -> None:
    """Checks a convolution's output in float32."""
    convolve(t, "float32", backward=False)


@check()
def conv_backward(t: ArrayDevice) -> None:
    """Checks a convolution's output and gradients in float32."""
    convolve(t, "float32", backward=True)


@check()
def conv_fp16(t: ArrayDevice) -> None:
    """Checks a convolution's output in float16."""
    convolve(t, "float16", backward=False)


@check(version=2)
def softmax(t: ArrayDevice) -> None:
    """Checks softmax on short rows and on long rows, which take different kernels.

    The results are scaled to about 1 before they are compared.
    """
    for height, width in ((64, 16), (8, 3000)):
        values = ref.fractions(height * width)
        want = ref.flat(map(ref.softmax, ref.rows(values, width)))
        got = t.get(t.softmax(t.put(values, (height, width))))
        expect([share * width for share in got], [share * width for share in want], "shares", 1e-4)


@check()
def training_step(t: ArrayDevice) -> None:
    """Checks the loss and the new weights after one step of least squares through a ReLU.

    Every product is of small integers, and so is exact in TF32.
    """
    x = ref.ints(32 * 16, -2, 2)
    w = ref.ints(16 * 8, -2, 2, 2)
    y = ref.ints(32 * 8, 0, 9, 3)
    outputs = ref.matmul(x, w, 16)
    errors = [out - target if out > 0 else 0 for out, target in zip(outputs, y)]
    slopes = ref.matmul(ref.transpose(x, 16), errors, 32)
    loss, updated = t.descend(t.put(w, (16, 8)), t.put(x, (32, 16)), t.put(y, (32, 8)), 1 / 64)
    squared_errors = [(max(out, 0) - target) ** 2 for out, target in zip(outputs, y)]
    t.expect(loss, [sum(squared_errors) / 2], "loss", 1e-5)
    t.expect(updated, [old - slope / 64 for old, slope in zip(w, slopes)], "weights", 1e-5)
