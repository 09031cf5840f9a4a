"""The checks of each library pass as it is published, and fail once it is broken."""

import json

import pytest

from tests.cli_runner import codes, imagesmith

pytestmark = pytest.mark.gpu

# For each image: its packages, and the libraries that have checks in it.
IMAGES = {
    "vision": ("torchvision torchaudio bitsandbytes", "torchvision torchaudio triton bitsandbytes"),
    "plain": (
        "onnxruntime-gpu numba-cuda[cu13] numpy<2.4 xgboost",
        "onnxruntime numba_cuda xgboost",
    ),
    "serving": ("vllm", "vllm"),
    "training": ("deepspeed flash-attn flashinfer-python", "deepspeed flash_attn flashinfer"),
}


def statuses(result, libraries):
    found = {name: set() for name in libraries.split()}
    for check in result["checks"]:
        print(check)
        found.get(check["name"].partition(".")[0], set()).add(check["status"])
    return found


@pytest.mark.parametrize("name", IMAGES)
def test_healthy_and_broken(name, built_from, derive, keep, tmp_path):
    packages, libraries = IMAGES[name]
    (tmp_path / f"{name}.yaml").write_text(json.dumps({"pip": packages.split()}))
    healthy = built_from(tmp_path / f"{name}.yaml", f"libraries-{name}")
    print(healthy["libraries"])
    found = statuses(healthy, libraries)

    more = ["ENV NUMBA_ENABLE_CUDASIM=1"]
    more += ["RUN find /opt/venv -name 'libcublasLt*' -delete"] if name == "plain" else []
    image = derive(*more, fault="libraries", image=healthy["image"], suffix=name)
    broken = keep(f"libraries-{name}-broken", imagesmith("certify", image, "--json").result)
    assert broken["verdict"] == "failed"
    assert statuses(broken, libraries) == {library: {"failed"} for library in found}
    assert (healthy["verdict"], found) == ("certified", {library: {"native"} for library in found})
    assert name != "plain" or "cpu-fallback" in codes(broken)
