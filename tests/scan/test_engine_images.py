"""What an engine says of an image, as the scan takes it."""

from types import SimpleNamespace

import pytest

from imagesmith.model.errors import HostError
from imagesmith.oci.image import Image
from imagesmith.scan.images import from_engine


def test_an_image_that_the_engine_holds_in_part_is_not_an_empty_one():
    reply = {"Id": "sha256:" + "a" * 64, "Os": "", "Architecture": "", "RootFS": {}}
    engine = SimpleNamespace(name="docker", storage=lambda: None)
    with pytest.raises(HostError, match="only part of the image"):
        from_engine(engine, Image.from_inspect(reply), print)
