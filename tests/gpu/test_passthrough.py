from imagesmith.gpu.discovery import Gpu, Host, visible
from imagesmith.gpu.passthrough import DRIVER_FOLDER, cdi_name, direct, passthroughs

BUSY = Gpu(0, "GPU-aaaa", "A100", 80, "580.1", 3, 80, 10)
FREE = Gpu(1, "GPU-bbbb", "A100", 80, "580.1", 2, 80, 70)
ADA = Gpu(2, "GPU-cccc", "L4", 89, "580.1", 0, 24, 24)


def test_only_the_exact_arch_will_do():
    host = Host((BUSY, FREE, ADA))
    assert (host.gpus_for(80)[0], host.gpus_for(86)) == (FREE, [])


def test_cuda_visible_devices_is_honoured():
    assert visible([BUSY, FREE, ADA], "2, GPU-aa") == [BUSY, ADA]
    assert visible([BUSY, FREE], "") == visible([BUSY, FREE], "-1") == []


def test_toolkit_modes_name_the_one_gpu():
    by_flag, by_runtime = passthroughs(FREE, ["gpus", "runtime", "direct"], None)
    assert by_flag.gpu_request == by_runtime.env["NVIDIA_VISIBLE_DEVICES"] == "GPU-bbbb"
    assert by_runtime.runtime == "nvidia"


def test_cdi_takes_the_narrowest_name(tmp_path):
    (tmp_path / "broken.json").write_text("[")
    assert cdi_name(FREE, [tmp_path]) is None
    (tmp_path / "nvidia.yaml").write_text("kind: nvidia.com/gpu\ndevices: [{name: 1}, {name: all}]")
    assert cdi_name(FREE, [tmp_path]) == "nvidia.com/gpu=1"
    assert cdi_name(ADA, [tmp_path]) == "nvidia.com/gpu=all"


def test_direct_takes_one_device_and_only_the_drivers_libraries(tmp_path):
    for name in (
        "nvidia2",
        "nvidia3",
        "nvidiactl",
        "libcuda.so.580.1",
        "libcudart.so.13",
        "libc.so.6",
    ):
        (tmp_path / name).touch(0o660)
    (tmp_path / "libcuda.so.1").symlink_to("libcuda.so.580.1")
    passthrough = direct(FREE, tmp_path, tmp_path)
    assert passthrough.devices == (str(tmp_path / "nvidia2"), str(tmp_path / "nvidiactl"))
    assert passthrough.groups == (str(tmp_path.stat().st_gid),)
    names = (f"{DRIVER_FOLDER}/libcuda.so.{version}" for version in ("1", "580.1"))
    libraries = {at: path for at, path in passthrough.mounts.items() if "nvidia-smi" not in at}
    assert libraries == dict.fromkeys(names, tmp_path / "libcuda.so.580.1")


def test_direct_gathers_a_driver_from_several_folders(tmp_path):
    (current := tmp_path / "nvidia/current").mkdir(parents=True)
    (current / "libcuda.so.1").touch()
    others = [tmp_path / f"libnvidia-gpucomp.so.{version}" for version in ("580.1", "535.9")]
    for path in others:
        path.touch()
    mounted = direct(FREE, current, tmp_path, others).mounts.values()
    libraries = [path for path in mounted if path.name != "nvidia-smi"]
    assert sorted(libraries) == [others[0], current / "libcuda.so.1"]
