import re

import pytest

from imagesmith.compat.archs import generation_pattern
from imagesmith.compat.gpu_names import parse_arch
from imagesmith.compat.tables import bundled

NAMES = {
    35: "Tesla K40m, GeForce GTX TITAN Black, GeForce GT 710",
    50: "Tesla M10, GeForce GTX 960M, Quadro M2000M, GeForce 940MX, GeForce MX130",
    52: "Tesla M60, GeForce GTX TITAN X, Quadro M4000, Quadro M2000, GTX 970M, GTX 980 Ti",
    60: "Tesla P100-PCIE-16GB, Quadro GP100",
    61: "Quadro P4000, Quadro P400, Tesla P40, TITAN X (Pascal), TITAN Xp, 1080Ti, MX150, GT 1030",
    70: "Tesla V100S-PCIE-32GB, V100 32, Quadro GV100, TITAN V",
    75: "Tesla T4, T4G, Quadro RTX 6000, RTX 8000, T1200 Laptop GPU, GTX 1630, GeForce MX450",
    80: "80, 8.0, sm_80, SM80,  a100 , NVIDIA A100-SXM4-80GB, A100 80 GB, A100 (sm_80), A100 A30, "
    "Standard_NC24ads_A100_v4, nvidia-tesla-a100, GRID A100D-80C, A100-PG509-200, AX800",
    86: "A10, A2, A10-24Q, RTX A4000, RTX A1000, RTX A400, Quadro RTX A4000, rtx3090ti, 3090, "
    "GeForce RTX 2050, GA102 [GeForce RTX 3090], RTXA6000-48Q",
    87: "Jetson Orin Nano, Jetson AGX Orin 64GB",
    89: "RTX 4090D, GeForce RTX 4090 D, RTX 4000 Ada, RTX 4000 SFF Ada Generation, RTX6000Ada, "
    "Quadro RTX 6000 Ada, RTX 500 Ada Generation Laptop GPU, L2, L40S, RTX 3050 A Laptop GPU",
    90: "sm_90a, GH200 480GB, H100 80GB HBM3 MIG 3g.40gb, H20-3e, H200 NVL, gpu_8x_h100_sxm5",
    100: "10.0, GB200 NVL72",
    107: "Rubin, Vera Rubin NVL72",
    120: "RTX PRO 6000, RTX PRO 500 Blackwell, RTX 5090D, RTX 6000D, RTXPro6000",
    130: "130",
}


@pytest.mark.parametrize("arch", NAMES)
def test_names(arch):
    names = NAMES[arch].split(", ")
    assert {name: parse_arch(name) for name in names} == dict.fromkeys(names, arch)


@pytest.mark.parametrize(
    ("cause", "texts"),
    [
        ("capability", ["8", "10", "81", "", "A1000000", "banana", "980", "800", "TITAN X"]),
        ("more than one", ["A100 H100", "V100/A100", "T4 or L4", "80 90", "A100 90", "8.0 9.0"]),
        ("more than one", ["A100 R900", "A100 sm_130", "RTX 3090 RTX 9090", "H100 80"]),
        ("machine type", ["a2-highgpu-1g", "g2-standard-4", "t4g.medium", "p4d.24xlarge"]),
        ("two generations", ["RTX A4000 Ada", "A100 Hopper", "Rubin Blackwell"]),
        ("several archs", ["RTX 6000", "NVIDIA RTX 4000"]),
        ("not an NVIDIA", ["Intel Arc Pro A40", "AMD A10"]),
    ],
)
def test_what_is_not_one_known_gpu_is_refused_with_the_cause(cause, texts):
    for text in texts:
        with pytest.raises(ValueError, match=cause):
            parse_arch(text)


def test_every_arch_belongs_to_exactly_one_generation():
    listed = [arch for row in bundled("generations").values() for arch in row["archs"]]
    assert sorted(listed) == sorted(map(int, bundled("archs")))


@pytest.mark.parametrize("marks", ["kernels", "logs"])
def test_a_generation_marks_code_unless_its_name_often_means_something_else(marks):
    names = ["gemm_Hopper", "rubin_gemm", "fused_adam", "maxwell_solver", "pascal_voc"]
    marked = [name for name in names if re.search(generation_pattern(marks), name)]
    assert marked == ["gemm_Hopper", "rubin_gemm"]
