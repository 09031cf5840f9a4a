"""`healthcheck` reaches the image, with each builder and each engine."""

import pytest

from imagesmith.model.healthcheck import Healthcheck
from tests.builder.test_application import ON_BASE
from tests.builder.test_build import build

pytestmark = [pytest.mark.engine, pytest.mark.slow]


@pytest.mark.parametrize("builder", ["dockerfile", "layers"])
def test_the_image_has_the_health_check(engine, index, matrix, builder):
    check = "{test: 'ask \"$PORT\" || exit 1', interval: 1.5s, start_period: 2m, retries: 5}"
    path = matrix(f"{ON_BASE}pip: tiny\nhealthcheck: {check}")
    ran = build(engine, path, "--no-certify", "--builder", builder, "--arch", "80,90")
    expected = Healthcheck(("CMD-SHELL", 'ask "$PORT" || exit 1'), 15 * 10**8, 0, 120 * 10**9, 5)
    images = [engine.image(result["image"]) for result in ran.json["results"]]
    assert [image.healthcheck for image in images] == [expected, expected]
