"""Each check_ function runs inside the image, on the GPU, with PTX JIT off."""

import torch


def check_scale(gpu):
    import scale

    values = range(1000)
    gpu.expect(scale.scale(gpu.put(values), 3), [3 * value for value in values])


def check_scale_keeps_the_shape(gpu):
    import scale

    result = scale.scale(torch.ones(4, 5, device="cuda"), 0.5)
    assert result.shape == (4, 5)
    gpu.expect(result, [0.5] * 20)
