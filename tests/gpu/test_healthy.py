import pytest

from tests.cli_runner import imagesmith
from tests.gpu.conftest import own_codes

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("framework", "fewest"), [("torch", 40), ("cupy", 20)])
def test_build_certifies(built, gpu_engine, framework, fewest):
    result = built[framework]
    assert result["verdict"] == "certified"
    assert sum(check["status"] == "native" for check in result["checks"]) >= fewest
    assert [gpu_engine.image(tag).id for tag in result["certified_tags"]] == [
        result["image_id"]
    ] * 2


def test_an_image_from_the_layer_builder_is_certified(arch, source_flags, gpu_engine, matrix):
    path = matrix("frameworks: torch", "layers.yaml")
    flags = ["--matrix", path, "--arch", arch, "--builder", "layers", "--json", *source_flags]
    result = imagesmith("build", *flags).result
    assert (result["verdict"], own_codes(result)) == ("certified", ["runtime-ptx"])


def test_a_workload_finds_nvidia_smi(built):
    script = "nvidia-smi -L && python -c 'import cupy; cupy.ones(9).sum().get()'"
    ran = imagesmith("certify", built["cupy"]["image"], "--json", "--", "sh", "-c", script)
    assert ran.result["verdict"] == "certified", ran.out


def test_another_arch_is_only_inspected(built, arch, source_flags, gpu_engine, keep):
    other = 80 if arch != 80 else 90
    ran = imagesmith("build", "--arch", other, "--framework", "torch", "--json", *source_flags)
    result = keep("torch-other-arch", ran.result)
    assert (ran.code, result["verdict"], result["checks"]) == (0, "inspected", [])
    assert not any("certified" in tag for tag in gpu_engine.image(result["image_id"]).tags)


def test_somebody_elses_image_with_its_own_user_and_entrypoint(derive, keep):
    image = derive(
        "RUN mv /opt/venv/lib/python3/site-packages/torch /opt/moved && mkdir /opt/extra"
        " && mv /opt/moved /opt/extra/torch && ln -s /opt/venv/lib/python3/site-packages/nvidia"
        " /opt/extra/nvidia",
        'LABEL imagesmith.cell=""',
        "ENV PATH=/usr/bin:/bin CUDA_VISIBLE_DEVICES=3",
        "USER 4321",
        "WORKDIR /usr",
        """ENTRYPOINT ["sh", "-c", "echo hello; export PYTHONPATH=/opt/extra """
        """PATH=/opt/venv/bin:$PATH; exec \\"$@\\"", "--"]""",
    )
    ran = imagesmith("certify", image, "--json")
    result = keep("torch-foreign", ran.result)
    assert (ran.code, result["verdict"], own_codes(result)) == (0, "certified", ["runtime-ptx"])
    assert len(result["certified_tags"]) == 1
