"""A --matrix that nothing is known by is a typing mistake, in every command that takes a name."""

import pytest

from tests.certify.records import store_record
from tests.cli_runner import imagesmith

pytestmark = pytest.mark.usefixtures("own_record")


@pytest.mark.parametrize("command", ["list", "report --out out", "pick --gpu H100"])
def test_a_typing_mistake_is_refused_with_the_nearest_name(command, tmp_path):
    store_record(matrix="vision")
    ran = imagesmith(*command.split(), "--matrix", "visoin", cwd=tmp_path)
    assert (ran.code, "Did you mean 'vision'?" in ran.err) == (2, True)
    assert not (tmp_path / "out").exists()
    assert imagesmith(*command.split(), "--matrix", "vision", cwd=tmp_path).code == 0


def test_publish_refuses_it_too():
    store_record(matrix="vision")
    assert imagesmith("keygen").code == 0
    ran = imagesmith("publish", "--to", "127.0.0.1:1/cuda", "--matrix", "visoin")
    assert (ran.code, "Did you mean 'vision'?" in ran.err) == (2, True)


def test_a_known_matrix_with_no_image_for_the_gpu_is_no_mistake(matrix):
    store_record(matrix="vision")
    assert imagesmith("pick", "--gpu", "A100", "--matrix", "vision").code == 1
    never_built = matrix("frameworks: torch", "audio.yaml")
    assert imagesmith("list", "--matrix", never_built).code == 0
    assert imagesmith("list", "--matrix", "default").code == 0
