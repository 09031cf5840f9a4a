"""Checks of the kernels that Jittor compiles, and of cuTT, CUB and NVIDIA's libraries.

Jittor compiles under one lock, so the checks share one lane.
"""

import os

from imagesmith.frameworks.jittor.adapter import JittorDevice
from imagesmith.suite import reference as ref
from imagesmith.suite import shared
from imagesmith.suite.catalog import Checks

checks = Checks()


@checks.define()
def unique(t: JittorDevice) -> None:
    """Checks the distinct values of a 2x3x256x256 array.

    This check comes first, because the time to its result shows whether the compile cache is used.
    """
    values = [value * 3 for value in ref.ints(4096, 0, 999)] * 96
    t.expect(t.jt.unique(t.put(values, (2, 3, 256, 256), "int32")), sorted(set(values)), "values")


checks.include(shared.elementwise, shared.topk, shared.random_uniform.using(is_repeatable=False))
checks.include(shared.reduce_axes, shared.cumsum.using(dtype="float32"), version=2)
checks.include(shared.training_step, version=2)
checks.include(shared.matmul_fp32, name="matmul")
checks.include(shared.conv_backward, name="convolution", version=2)


@checks.define(needs=("cutt",))
def transpose_cutt(t: JittorDevice) -> None:
    """Checks a large transpose that moves the last axis, which Jittor hands to cuTT."""
    batch, channels, height, width = t.large(2, 29, 256, 512)
    data = t.put(range(batch * channels * height * width), (batch, channels, height, width))
    image_size = channels * height * width
    want = []
    for start in range(0, batch * image_size, image_size):
        want += ref.transpose(range(start, start + image_size), height * width)
    t.expect(data.transpose(0, 2, 3, 1), want, "values")


@checks.define()
def transpose(t: JittorDevice) -> None:
    """Runs the shared check of transpose, and also swaps the two outer axes of a 3D array."""
    shared.transpose.body(t)
    values = ref.ints(257 * 129, -999, 999)
    pairs = [(value, value + 1) for value in values]
    data = t.put(ref.flat(pairs), (257, 129, 2))
    t.expect(data.transpose(1, 0, 2), ref.flat(ref.transpose(pairs, 129)), "the outer axes")


@checks.define(version=2)
def where(t: JittorDevice) -> None:
    """Runs the shared check of where, and also checks the rows and columns of a 2D condition."""
    shared.where.body(t)
    values = ref.ints(200 * 100, -9, 9)
    data = t.put(values, (200, 100))
    row, column = t.jt.where(data > 2)
    places = [index for index, value in enumerate(values) if value > 2]
    t.expect(row, [place // 100 for place in places], "rows")
    t.expect(column, [place % 100 for place in places], "columns")


@checks.define(needs=("cudnn",))
def convolution_cudnn(t: JittorDevice) -> None:
    """Checks a convolution by calling cuDNN's operator directly.

    For `conv2d`, Jittor may compile a kernel of its own.
    """
    image = ref.ints(4 * 12 * 12, -3, 3)
    weight = ref.ints(8 * 4 * 9, -2, 2, 2)
    x = t.put(image, (1, 4, 12, 12))
    w = t.put(weight, (8, 4, 3, 3))
    want = ref.conv2d(image, weight, [0] * 8 * 10 * 10, 4, 12)[0]
    t.expect(t.jt.cudnn.ops.cudnn_conv(x, w, 1, 1, 0, 0), want, "output", 1e-2)


@checks.define()
def new_kernel(t: JittorDevice) -> None:
    """Checks a kernel with a random constant in its source.

    No cache can hold that kernel, so this shows that the image's compilers work.
    """
    offset = int.from_bytes(os.urandom(3), "big")
    values = ref.ints(1024, -99, 99)
    source = (
        f"__global__ static void shift(@ARGS_DEF) {{\n@PRECALC\n"
        f"@out(threadIdx.x) = @in0(threadIdx.x) + {offset};\n}}\nshift<<<1, 1024>>>(@ARGS);"
    )
    result = t.jt.code((1024,), "int32", [t.put(values, dtype="int32")], cuda_src=source)
    t.expect(result, [value + offset for value in values], "values")


@checks.define(component="cufft", needs=("cudnn",))
def fft_2d(t: JittorDevice) -> None:
    """Checks a two-dimensional Fourier transform through cuFFT."""
    values = ref.fractions(24 * 32)
    data = t.put(ref.flat((value, 0) for value in values), (1, 24, 32, 2))
    want = ref.flat((z.real, z.imag) for z in ref.dft2(values, 32))
    t.expect(t.jt.cufft.ops.cufft_fft(data, False), want, "spectrum", 1e-3)
