"""NVIDIA's bases refuse to start on a driver that is older than their CUDA."""

from tests.cli_runner import imagesmith

MATRIX = (
    "frameworks: torch==2.8.0\ncuda: 12.8\narch: 86\nbase: nvidia/cuda:12.8.1-base-ubuntu24.04\n"
)


def test_the_floor_is_the_bases(matrix):
    def plan(more):
        return imagesmith("plan", "--matrix", matrix(MATRIX + more), "--json").json

    assert plan("")["cells"][0]["driver_floor"].startswith("570")
    (reason,) = plan("driver: 550")["excluded"][0]["reasons"]
    assert reason["code"] == "driver-too-old" and "NVIDIA_REQUIRE_CUDA" in reason["message"]
    lifted = plan("driver: 550\nenv: {NVIDIA_DISABLE_REQUIRE: 1}")
    assert lifted["cells"][0]["driver_floor"].startswith("525")
