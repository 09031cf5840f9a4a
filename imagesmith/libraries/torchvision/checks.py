"""Checks of torchvision's compiled operators."""

import importlib
from itertools import product

from imagesmith.frameworks.torch.adapter import TorchDevice
from imagesmith.suite import reference as ref
from imagesmith.suite.catalog import Checks

checks = Checks()


@checks.define()
def nms(t: TorchDevice) -> None:
    """Checks non-maximum suppression on 100 pairs of boxes.

    The boxes of a pair overlap, and no two pairs do. So the better box of each pair is kept.
    """
    boxes = []
    for box in range(200):
        left = 20 * (box // 2) + box % 2
        boxes += [left, 0, left + 10, 10]
    scores = ref.shuffled(200)
    better = [max(box, box + 1, key=scores.__getitem__) for box in range(0, 200, 2)]
    ops = importlib.import_module("torchvision.ops")
    kept = ops.nms(t.put(boxes, (200, 4)), t.put(scores), 0.5)
    t.expect(kept, sorted(better, key=lambda box: -scores[box]), "the boxes kept")


@checks.define()
def roi_align(t: TorchDevice) -> None:
    """Checks RoI alignment and its gradient, with each bin's one sample exactly on a pixel."""
    values = ref.ints(2 * 16 * 16, -99, 99)
    image = t.put(values, (1, 2, 16, 16)).requires_grad_()
    ops = importlib.import_module("torchvision.ops")
    pooled = ops.roi_align(image, t.put([0, 2, 4, 10, 12], (1, 5)), 4, sampling_ratio=1)
    samples = product((0, 1), (5, 7, 9, 11), (3, 5, 7, 9))
    places = [channel * 256 + y * 16 + x for channel, y, x in samples]
    t.expect(pooled, [values[place] for place in places], "values")
    pooled.sum().backward()
    t.expect(image.grad, ref.counts(places, len(values)), "gradient")
