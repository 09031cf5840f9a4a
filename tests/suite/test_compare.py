"""How a result is compared with its reference."""

import math

import pytest

from imagesmith.frameworks.torch.adapter import TorchDevice
from imagesmith.suite.compare import RanOnCpu, WrongValue, expect


@pytest.mark.parametrize("got", [[float("nan")], [float("inf")], [], [1, 1], [1.2]])
def test_comparison_refuses(got):
    with pytest.raises(WrongValue):
        expect(got, [1.0], "values", 0.1)


def test_an_infinity_is_matched_only_by_itself():
    expect([0.5000001, -math.inf], [0.5, -math.inf], "values", 1e-5)
    for wrong in (123.0, math.inf):
        with pytest.raises(WrongValue):
            expect([wrong], [-math.inf], "values", 1e-5)


def test_a_result_outside_the_gpu_is_refused():
    device = TorchDevice()
    with pytest.raises(RanOnCpu):
        device.get(device.torch.ones(3))
