"""torchvision: its compiled operators."""

import importlib

from imagesmith.frameworks.torch.adapter import TorchDevice
from imagesmith.suite import reference as ref
from imagesmith.suite.catalog import Checks

checks = Checks()


@checks.define()
def nms(t: TorchDevice) -> None:
    """Each pair of boxes overlaps, and no two pairs do. So the better of each pair is kept."""
    corners = [(20 * (box // 2) + box % 2, 0) for box in range(200)]
    boxes = ref.flat((x, y, x + 10, y + 10) for x, y in corners)
    scores = ref.shuffled(200)
    better = [max(box, box + 1, key=scores.__getitem__) for box in range(0, 200, 2)]
    ops = importlib.import_module("torchvision.ops")
    kept = ops.nms(t.put(boxes, (200, 4)), t.put(scores), 0.5)
    t.expect(kept, sorted(better, key=lambda box: -scores[box]), "the boxes kept")


@checks.define()
def roi_align(t: TorchDevice) -> None:
    """Each bin's one sample falls on a pixel."""
    values = ref.ints(2 * 16 * 16, -99, 99)
    image = t.put(values, (1, 2, 16, 16)).requires_grad_()
    ops = importlib.import_module("torchvision.ops")
    pooled = ops.roi_align(image, t.put([0, 2, 4, 10, 12], (1, 5)), 4, sampling_ratio=1)
    places = [c * 256 + y * 16 + x for c in (0, 1) for y in (5, 7, 9, 11) for x in (3, 5, 7, 9)]
    t.expect(pooled, [values[place] for place in places], "values")
    pooled.sum().backward()
    t.expect(image.grad, ref.counts(places, len(values)), "gradient")
