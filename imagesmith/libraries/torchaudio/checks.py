"""Checks of torchaudio's compiled operators."""

import importlib
from itertools import accumulate

from imagesmith.frameworks.torch.adapter import TorchDevice
from imagesmith.suite import reference as ref
from imagesmith.suite.catalog import Checks

checks = Checks()


@checks.define()
def lfilter(t: TorchDevice) -> None:
    """Checks an IIR filter whose coefficients make it give the running sum."""
    values = ref.ints(500, -9, 9)
    functional = importlib.import_module("torchaudio.functional")
    filtered = functional.lfilter(t.put(values), t.put([1, -1]), t.put([1, 0]), clamp=False)
    t.expect(filtered, list(accumulate(values)), "values")


@checks.define()
def forced_align(t: TorchDevice) -> None:
    """Checks forced alignment, on scores that make one path far more likely than any other."""
    path = [0, 3, 3, 0, 1, 2, 2, 0, 2, 4, 0, 0]
    scores = []
    for best_token in path:
        frame = [-20] * 5
        frame[best_token] = 0
        scores += frame
    functional = importlib.import_module("torchaudio.functional")
    targets = t.put([3, 1, 2, 2, 4], (1, 5), "int32")
    t.expect(functional.forced_align(t.put(scores, (1, 12, 5)), targets)[0], path, "the path")
