"""A node's script must decide as this host does. Stand-ins record what its runtimes are told."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

import imagesmith
from imagesmith.compat import forward
from imagesmith.config.targets import Kubernetes
from imagesmith.engine import sandbox_rules
from imagesmith.gpu import passthrough
from imagesmith.gpu.access import NO_GPU
from imagesmith.gpu.discovery import Gpu
from imagesmith.model.arch import dotted
from imagesmith.model.driver_floor import CompatDriver
from imagesmith.model.start import Start
from imagesmith.model.verdict import Policy
from imagesmith.oci.image import Image
from imagesmith.runners import pods
from imagesmith.runners.job import sandbox_for
from imagesmith.runners.results import Report, read_run
from tests.runners.nodes import UUID, Node
from tests.runners.tickets import TICKET

GPU = Gpu(0, UUID, "Stand-in", 90, "580.1", 99, None, None)
COMPAT = CompatDriver("590.44.01", (535, 570, 580, 595))
WITH_COMPAT = TICKET.model_copy(
    update={"compat_driver": COMPAT, "image_env": {"LD_LIBRARY_PATH": "/own path"}}
)
COMPAT_PATH = "/own path:/usr/local/cuda/compat"


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr("imagesmith.gpu.access.CDI_FOLDERS", (tmp_path / "cdi",))
    for name in ("GPU_ACCESS", "RUNTIME"):
        monkeypatch.delenv(name, raising=False)
    node = Node(tmp_path / "node")
    node.add_gpu()
    node.add_recorder("docker", "create")
    node.add_recorder("podman", "create")
    node.add_recorder("apptainer", "run | exec")
    node.add_recorder("srun", "--*")
    node.add_program("enroot")
    return node


def test_no_other_file_spells_a_flag_of_the_sandbox():
    sandbox = sandbox_for(TICKET.model_copy(update={"working_dir": "/app"}), NO_GPU)
    sandbox = replace(sandbox, mounts={"/data": Path("/data")}, keeps_log=True)
    flags = sandbox_rules.podman_flags(sandbox) + sandbox_rules.docker_flags(sandbox)
    flags += sandbox_rules.apptainer_arguments(sandbox) + sandbox_rules.pyxis_flags(sandbox)
    names = {flag.partition("=")[0] for flag in flags if flag.startswith("--")}
    assert {"--cap-drop", "--network", "--no-privs", "--shm-size", "--tmpfs"} <= names
    # These add the GPU, the suite and a job's name. A remedy names imagesmith's own --entrypoint.
    names -= {"--env", "--label", "--container-mounts", "--entrypoint"}

    pattern = re.compile("|".join(rf"{name}(?![\w-])" for name in names))
    spelled = {}
    for path in Path(imagesmith.__file__).with_name("runners").glob("*.*"):
        if matches := pattern.findall(path.read_text()):
            spelled[path.name] = matches
    assert spelled == {}


@pytest.mark.parametrize("entrypoint", ["used", "skipped"])
@pytest.mark.parametrize("runtime", ["docker", "podman"])
@pytest.mark.parametrize("mode", ["gpus", "runtime", "cdi"])
def test_an_engine_gets_the_flags_that_it_gets_here(node, tmp_path, runtime, mode, entrypoint):
    (tmp_path / "cdi").mkdir()
    (tmp_path / "cdi/nvidia.yaml").write_text(f"kind: nvidia.com/gpu\ndevices:\n- name: {UUID}\n")
    node.add_recorder("docker", "create", otherwise=f"echo {tmp_path}/cdi")
    mounts = {"/data": str(tmp_path)}
    ticket = WITH_COMPAT.model_copy(update={"entrypoint": entrypoint, "mounts": mounts})
    assert node.run(ticket, runtime, GPU_ACCESS=mode).facts["access"] == mode

    (way,) = passthrough.passthroughs(GPU, [mode], None, cdi_folders=[tmp_path / "cdi"])
    expected = getattr(sandbox_rules, f"{runtime}_flags")(sandbox_for(ticket, way))
    _, *flags, image, command = node.arguments_of(runtime)
    assert (image, command) == (ticket.pinned, "/imagesmith-suite/start")
    of_the_job = [flag for flag in flags if flag.startswith(("--name=", "--volume="))]
    assert len(of_the_job) == 2 and of_the_job[1].endswith("/suite:/imagesmith-suite:ro")
    assert sorted(flags) == sorted(expected + of_the_job)


def test_direct_mounts_the_libraries_that_it_mounts_here(node, tmp_path):
    driver = tmp_path / "driver"
    driver.mkdir()
    names = "cuda nvidia-fatbinaryloader nvidia-nvvm70 nvidia-gpucomp nvidia-glcore cudart"
    for name in names.split():
        (driver / f"lib{name}.so.580.1").touch()
        (driver / f"lib{name}.so.1").symlink_to(f"lib{name}.so.580.1")
    (driver / "libcuda.so.1.bak").touch()
    maps = Path("/proc/self/maps").read_text()  # the loader must accept NVML, so it is a real file
    any_library = Path(re.search(r"/\S+/libm[.-]\S+", maps)[0])
    (driver / "libnvidia-ml.so.1").write_bytes(any_library.read_bytes())

    (driver.parent / "bin").mkdir(exist_ok=True)
    (driver.parent / "bin/nvidia-smi").touch()
    node.run(TICKET, "podman", GPU_ACCESS="direct", LD_LIBRARY_PATH=str(driver))
    here = dict(passthrough.direct(GPU, driver, tmp_path).mounts)
    assert here["/usr/bin/nvidia-smi"] == driver.parent / "bin/nvidia-smi"
    assert len(here) == 10
    mounted = [
        flag for flag in node.arguments_of("podman") if flag.startswith(f"--volume={tmp_path}")
    ]
    assert sorted(mounted) == sorted(f"--volume={path}:{to}:ro" for to, path in here.items())


@pytest.mark.parametrize("mode", [0o666, 0o660, 0o664])
def test_a_group_is_added_only_where_it_is_added_here(node, tmp_path, monkeypatch, mode):
    (tmp_path / "device").touch()
    (tmp_path / "device").chmod(mode)
    monkeypatch.setattr(passthrough, "SHARED_DEVICES", (f"..{tmp_path}/device",))
    node.run(TICKET, "podman", GPU_ACCESS="direct")
    here = sandbox_rules.gpu_flags(passthrough.direct(GPU, tmp_path, Path("/dev")))
    assert len(here) == (2 if mode == 0o666 else 3)
    assert node.arguments_of("podman")[-2 - len(here) : -2] == here[-1:] + here[:-1]


@pytest.mark.parametrize(
    ("arch", "model", "driver", "is_loaded"),
    [
        (90, "NVIDIA H100 80GB HBM3", "580.95.05", True),
        (90, "NVIDIA H100 80GB HBM3", "575.57", False),  # the image does not list the branch
        (90, "NVIDIA H100 80GB HBM3", "595.45", False),  # it is newer than the image's
        (100, "NVIDIA B200", "535.104.05", False),  # it does not know the GPU
        (100, "NVIDIA B200", "570.9", False),
        (100, "NVIDIA B200", "570.124.06", True),
        (89, "NVIDIA L40S", "570.86", True),
        (86, "NVIDIA A10-24Q", "535.104.05", True),
        (86, "NVIDIA RTX A4000", "535.104.05", False),  # A40 is only a part of its name
        (89, "NVIDIA GeForce RTX 4090", "570.86", False),
    ],
)
def test_the_images_own_libcuda_is_loaded_where_it_is_here(node, arch, model, driver, is_loaded):
    assert forward.takes_over(COMPAT, driver, arch, model) == is_loaded
    node.add_gpu(driver, model, dotted(arch))
    ticket = WITH_COMPAT.model_copy(update={"arch": arch})
    node.run(ticket, "docker", GPU_ACCESS="direct")
    assert (f"--env=LD_LIBRARY_PATH={COMPAT_PATH}" in node.arguments_of("docker")) == is_loaded
    node.run(ticket, "apptainer", APPTAINERENV_LD_LIBRARY_PATH="/of/the/host")
    path = node.variables_of("apptainer").get("APPTAINERENV_LD_LIBRARY_PATH")
    assert path == (COMPAT_PATH if is_loaded else None)


def test_modes_are_tried_in_the_order_of_this_host(node, tmp_path):
    (tmp_path / "cdi").mkdir()
    (tmp_path / "cdi/nvidia.json").write_text('{"kind": "nvidia.com/gpu"}')
    docker = f"""
        case "$*" in
        *.Runtimes*) echo '{{"nvidia":{{}}}}' ;;
        *.CDISpecDirs*) echo {tmp_path}/cdi ;;
        create*--gpus=* | create*--runtime=* | create*nvidia.com/gpu=all*) echo no; exit 125 ;;
        esac
    """
    node.add_program("docker", docker)
    facts = node.run(TICKET, "docker").facts
    refused = [key for key in facts if key.startswith("refused_")]
    assert refused == ["refused_gpus", "refused_cdi", "refused_runtime"]
    assert (facts["access"], facts["refused_cdi"]) == ("direct", "no")
    chosen = node.run(TICKET, "docker", GPU_ACCESS="gpus").facts
    assert chosen["trouble"] == "Could not create a container: no"


def test_a_prohibited_gpu_is_skipped(node):
    listing = "GPU-a, 80000, Prohibited, 9.0\nGPU-b, 100, Default, 9.0\nGPU-c, 900, Default, 8.0"
    node.add_program("nvidia-smi", f'echo "{listing}"')
    assert node.run(TICKET, "apptainer").facts["gpu"] == "GPU-b"


def test_apptainer_and_pyxis_get_every_rule(node, tmp_path):
    settings = {"mounts": {"/data": str(tmp_path)}, "working_dir": "/my app"}
    ticket = TICKET.model_copy(update=settings)
    sandbox = sandbox_for(ticket, NO_GPU)
    node.run(ticket, "apptainer")
    expected = sandbox_rules.apptainer_arguments(sandbox)
    assert node.arguments_of("apptainer")[: len(expected) + 1] == [*expected, "--nv"]
    assert expected[0] == "exec" and "--pwd=/my app" in expected

    node.run(ticket, "pyxis")
    *flags, mounts, _ = node.arguments_of("srun")
    *expected, _ = sandbox_rules.pyxis_flags(sandbox)
    assert flags[2:-1] == expected
    assert mounts.endswith(f"/scratch:/imagesmith-scratch,{tmp_path}:/data:ro")
    (way,) = passthrough.passthroughs(GPU, ["gpus"], None)
    assert way.env.items() <= node.variables_of("srun").items()
    assert flags[:2] == [f"--{flag}={','.join(way.env)}" for flag in ("export", "container-env")]


def test_a_pod_gets_every_rule():
    ticket = TICKET.model_copy(update={"mounts": {"/data": "/of/the/node"}})
    job = pods.job(Kubernetes(kind="kubernetes", registry="r.example/x"), ticket, {}, "")
    spec = job["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    assert container["command"] == ["/imagesmith-suite/start"]
    assert container["env"] == [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute,utility"}]
    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
    }
    assert spec["securityContext"] == {"seccompProfile": {"type": "RuntimeDefault"}}
    assert not spec["automountServiceAccountToken"] and not spec["enableServiceLinks"]

    volumes = {volume.pop("name"): volume for volume in spec["volumes"]}
    mounted = {}
    for mount in container["volumeMounts"][1:]:
        mounted[mount["mountPath"]] = (volumes[mount["name"]], mount.get("readOnly"))
    assert mounted == {
        "/dev/shm": ({"emptyDir": {"medium": "Memory", "sizeLimit": "2Gi"}}, None),
        "/imagesmith-scratch": ({"emptyDir": {}}, None),
        "/data": ({"hostPath": {"path": "/of/the/node"}}, True),
    }


def test_a_pod_gets_the_user_and_the_read_only_root():
    ticket = TICKET.model_copy(update={"policy": Policy(user="77:88", read_only=True)})
    spec, container = {}, {}
    sandbox_rules.add_to_pod(sandbox_for(ticket, NO_GPU), spec, container)
    wanted = {"runAsUser": 77, "runAsGroup": 88, "readOnlyRootFilesystem": True}
    assert container["securityContext"].items() >= wanted.items()
    assert {"name": "tmp", "mountPath": "/tmp"} in container["volumeMounts"]


@pytest.mark.parametrize("runtime", ["apptainer", "pyxis"])
def test_a_runtime_that_cannot_change_the_user_gives_up(node, runtime):
    ticket = TICKET.model_copy(update={"policy": Policy(user="77")})
    assert "need Docker or Podman" in node.run(ticket, runtime).facts["trouble"]


def test_a_remote_record_has_the_start_that_this_host_made():
    start = Start(command=["app"], exit_code=127)
    ticket = TICKET.model_copy(update={"own_start": start})
    report = Report(b"", {"end": "1", "image": TICKET.image_id})
    assert read_run(Image(TICKET.image_id, TICKET.platform), ticket, report).record.start == start
