"""A remedy never asks for what the user already has, and following it does not lead back."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imagesmith.config.extras import Extras
from imagesmith.config.indexes import with_torch_build
from imagesmith.config.matrix import Matrix
from imagesmith.config.packages import Packages
from imagesmith.plan.base_image import assume_base
from imagesmith.resolve.resolver import make_plan


def plan(pip=(), python_range=(), **keys):
    packages = with_torch_build(Packages(tuple(pip), python=python_range), "x86_64")
    return make_plan(Matrix.model_validate(keys), assume_base(), Extras(packages))


def axes_to_set_to_auto(reason):
    named = re.match(r"Set (.*?) to auto", reason.remedy)
    return re.findall("cuda|cudnn|python", named[1]) if named else []


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    frameworks=st.sampled_from(
        ["torch", "torch==2.9.1", "torch==2.19.0", "jax", "jax==0.4.23", "cupy", "tensorflow"]
    ),
    pip=st.sampled_from([(), ("torch==2.9.1+cu124",), ("jax[cuda12]",), ("cupy-cuda13x",)]),
    arch=st.sampled_from(["70", "90", "87"]),
    cuda=st.sampled_from(["auto", "12", "12.4", "12.8", "13.0", "13.4", "14", "14.0"]),
    cudnn=st.sampled_from(["auto", "8", "9", "10"]),
    python=st.sampled_from(["auto", "3.8", "3.12"]),
)
def test_auto_is_advised_only_for_what_was_typed_and_only_where_it_helps(**keys):
    for excluded in plan(**keys).excluded:
        for reason in excluded.reasons:
            axes = axes_to_set_to_auto(reason)
            assert "auto" not in [keys[axis] for axis in axes]
            if axes:
                again = plan(**keys | dict.fromkeys(axes, "auto")).excluded
                assert not any(reason in cell.reasons for cell in again)


@pytest.mark.parametrize(
    ("keys", "remedy"),
    [
        ({"frameworks": "torch", "cuda": "14.0", "cudnn": "auto"}, "Set cuda to auto."),
        ({"frameworks": "torch==2.9.1", "cuda": "12.8", "cudnn": "8"}, "Set cudnn to auto."),
        (
            {"frameworks": "torch==2.9.1", "cuda": "12.4", "cudnn": "8"},
            "Set cuda and cudnn to auto.",
        ),
        ({"pip": ["torch==2.9.1+cu124"]}, "Your files choose that CUDA."),
        ({"pip": ["cupy-cuda13x"], "cuda": "12.9", "arch": "70"}, "Use builds of them for CUDA 12"),
        ({"pip": ["torch<1"]}, "Change that requirement."),
        ({"frameworks": "torch", "python_range": ("<3",)}, "Correct that"),
    ],
)
def test_the_remedy_names_what_is_in_the_way(keys, remedy):
    (excluded,) = plan(**{"arch": "80", **keys}).excluded
    assert excluded.reasons[-1].remedy.startswith(remedy)


def test_a_new_cuda_is_not_refused_for_a_cudnn_that_nobody_asked_for():
    (cell,) = plan(frameworks="torch==2.19.0", cuda="14.0", cudnn="auto", arch="90").cells
    assert cell.axes.cuda == "14.0"


def test_the_flags_for_an_unconfirmed_build_work():
    (excluded,) = plan(frameworks="torch", cuda="13.4", arch="80").excluded
    release, cuda = re.findall(r"--\w+ (\S+\d)", excluded.reasons[0].remedy)
    assert plan(frameworks=release, cuda=cuda, arch="80").cells


def test_no_alternative_has_a_cuda_that_the_files_would_refuse():
    (excluded,) = plan(pip=["torch==2.9.1+cu130"], arch="70").excluded
    assert (excluded.reasons[0].code, excluded.alternative) == ("arch-dropped", None)
