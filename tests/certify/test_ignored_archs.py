"""A package that we compiled, and that lacks an arch, is told apart from a published wheel."""

import pytest

from imagesmith import api
from imagesmith.certify.image_scan import _scan
from imagesmith.resolve.arch_variables import arch_variables
from imagesmith.runners.interface import Options
from imagesmith.scan.archives import list_zip
from imagesmith.scan.tree import Tree
from tests import wheels
from tests.scan.made import library

SETUP = """\
import os, setuptools
archs = os.environ.get("MY_OPS_CUDA_ARCHS", "75")
os.getenv('TORCH_CUDA_ARCH_LIST'), os.environ["PYTORCH_ROCM_ARCH"], os.getenv("SEARCH_PATH")
"""


def test_only_variables_about_cuda_archs_are_named():
    files = [SETUP.encode(), b"set(CMAKE_CUDA_ARCHITECTURES $ENV{TCNN_CUDA_ARCHITECTURES})"]
    assert arch_variables(files) == ("MY_OPS_CUDA_ARCHS", "TCNN_CUDA_ARCHITECTURES")


@pytest.mark.parametrize(
    ("labels", "remedy"),
    [
        ({"arch": "90", "arch-variables": "my-ops=MY_ARCHS"}, "Its build reads MY_ARCHS."),
        ({"arch": "90", "compiled": "my_ops"}, "Find where its setup.py names archs"),
        ({"arch": "75", "compiled": "my_ops"}, "Use a release"),  # it was not built for sm_90
        ({"arch": "90"}, "Use a release"),
    ],
)
def test_the_finding_says_that_the_build_ignored_the_archs(tmp_path, labels, remedy):
    wheel = wheels.wheel(tmp_path, "my-ops", "1.0", {"my_ops/_C.so": library("75")})
    tree = Tree("image", labels={f"imagesmith.{key}": value for key, value in labels.items()})
    tree.apply(list_zip(wheel, lambda path, size: None))
    (blocker,) = _scan("the image", lambda: tree, 90, Options()).blockers
    assert blocker.remedy.startswith(remedy)
    assert ("ignored that list of archs" in blocker.message) == (remedy != "Use a release")


@pytest.mark.tools
@pytest.mark.parametrize(
    "matrix",
    [
        "extensions: [my_ops]\npip: [tiny]",
        "extensions: [picky-ops==1.0]\npip: [tiny]",
        "pip: [picky-ops]",
    ],
)
def test_the_image_is_labelled_with_the_variable(project, index, tmp_path, matrix):
    name = "my-ops" if "my_ops" in matrix else "picky-ops"
    files = wheels.pure_source(name) | {"setup.py": SETUP, "kernel.cu": ""}
    wheels.archive(index.folders["simple"], "picky_ops-1.0", files)
    wheels.write_files(project.folder / "my_ops", files)
    project.write(f"{matrix}\ncuda: 12.6")
    (cell,) = api.render(project.matrix, arch=90, out=tmp_path / "out").cells
    assert f"{name}=MY_OPS_CUDA_ARCHS" in (cell.folder / "Dockerfile").read_text()
