"""Describes the sandbox once, as rules that each say one thing in the words of every runtime.

To change the sandbox, add a field to `Sandbox` and a rule to `_rules`. No runtime can be forgotten,
since a rule must have a value for each. Where a runtime gets nothing, a comment says why.
"""

import csv
import io
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from imagesmith.engine.interface import SHARED_MEMORY, Sandbox
from imagesmith.gpu.access import NO_GPU, GpuPassthrough

SANDBOX_LABEL = "imagesmith.sandbox"
# Podman and Apptainer copy these from the host into a container, and Docker from its config file.
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "ALL_PROXY", "NO_PROXY")
PROXY_VARIABLES = (*_PROXIES, *map(str.lower, _PROXIES))
_SCRATCH_OPTIONS = "rw,exec,mode=1777"


@dataclass(frozen=True, kw_only=True)
class _Rule:
    """One property of the sandbox, as each runtime is told of it."""

    docker_api: Mapping[str, Any]  # a part of the body of POST /containers/create
    docker: Sequence[str]  # flags of `docker create`
    podman: Sequence[str]  # flags of `podman create`
    apptainer: Sequence[str]  # words after `apptainer`
    pyxis: Sequence[str]  # flags of `srun`
    pod: Mapping[str, Any]  # parts of a pod's "spec", and of the suite's "container" in it


def docker_api_config(sandbox: Sandbox) -> dict[str, Any]:
    """Returns the body of the request with which Docker's API creates the sandbox."""
    config = {
        "Image": sandbox.image_id,
        "Cmd": list(sandbox.command),
        "AttachStdout": True,
        "AttachStderr": True,
    }
    for rule in _rules(sandbox):
        _merge_into(config, rule.docker_api)
    return config


def docker_flags(sandbox: Sandbox, client_variables: Collection[str] = ()) -> list[str]:
    """Returns the flags with which `docker create` makes the sandbox.

    `client_variables` are the names in the environment that the client will run with.
    """
    flags = ["--pull=never"]
    for rule in _rules(sandbox, client_variables):
        flags += rule.docker
    return flags


def podman_flags(sandbox: Sandbox) -> list[str]:
    """Returns the flags with which `podman create` makes the sandbox."""
    flags = ["--pull=never"]
    for rule in _rules(sandbox):
        flags += rule.podman
    return flags


def apptainer_arguments(sandbox: Sandbox) -> list[str]:
    """Returns the subcommand and the flags with which `apptainer` starts the sandbox."""
    arguments: list[str] = []
    for rule in _rules(sandbox):
        arguments += rule.apptainer
    return arguments


def pyxis_flags(sandbox: Sandbox) -> list[str]:
    """Returns the flags with which `srun` starts the sandbox through Pyxis.

    Each mount is a --container-mounts flag of its own, and the caller must join these into one.
    """
    flags: list[str] = []
    for rule in _rules(sandbox):
        flags += rule.pyxis
    return flags


def add_to_pod(sandbox: Sandbox, spec: dict[str, Any], container: dict[str, Any]) -> None:
    """Adds the sandbox's settings to a pod's spec, and to the container that runs the image."""
    for rule in _rules(sandbox):
        _merge_into(spec, rule.pod.get("spec", {}))
        _merge_into(container, rule.pod.get("container", {}))


def gpu_flags(gpu: GpuPassthrough) -> list[str]:
    """Returns only the flags of `docker create` or `podman create` that pass a GPU through."""
    flags = []
    if gpu.gpu_request == "all":
        flags.append("--gpus=all")
    elif gpu.gpu_request:
        flags.append(f"--gpus=device={gpu.gpu_request}")
    if gpu.runtime:
        flags.append(f"--runtime={gpu.runtime}")
    if gpu.cdi_device:
        flags.append(f"--device={gpu.cdi_device}")
    flags += [f"--device={device}" for device in gpu.devices]
    flags += [f"--group-add={group}" for group in gpu.groups]
    flags += [f"--env={name}={value}" for name, value in gpu.env.items()]
    return flags


def _rules(sandbox: Sandbox, client_variables: Collection[str] = ()) -> list[_Rule]:
    """Lists everything that a runtime is told about the sandbox, apart from image and files."""
    rules = [
        _entrypoint(sandbox),  # first, because it holds Apptainer's subcommand
        _no_network(),
        _no_new_privileges(),
        _no_settings_of_the_host(sandbox.image_env, client_variables),
        _shared_memory(),
        _no_health_check(),
        _label(),
        _log(sandbox.keeps_log),
        _gpu(sandbox.gpu),
    ]
    if not sandbox.has_usual_capabilities:
        rules.append(_no_capabilities())
    if sandbox.read_only:
        rules += [_read_only_root(), _scratch("/tmp", "tmp")]
    else:
        rules.append(_writable_root())
    if sandbox.files_folder != "/":
        rules.append(_volume_for_files(sandbox.files_folder))
    if sandbox.user:
        rules.append(_user(sandbox.user))
    if sandbox.env:
        rules.append(_variables(sandbox.env))
    if sandbox.working_dir:
        rules.append(_working_dir(sandbox.working_dir))
    if sandbox.scratch:
        rules.append(_scratch(sandbox.scratch, "scratch"))
    if sandbox.gpu != NO_GPU or sandbox.mounts:
        rules.append(_no_selinux_label())
    mounts = {**sandbox.mounts, **sandbox.gpu.mounts}
    for number, (target, source) in enumerate(mounts.items()):
        rules.append(_read_only_mount(source, target, f"mount-{number}"))
    return rules


def _entrypoint(sandbox: Sandbox) -> _Rule:
    """Returns the rule that hands the command to the image's entrypoint, or that skips it."""
    if sandbox.through_entrypoint:
        return _Rule(
            docker_api={},
            docker=[],
            podman=[],
            apptainer=["run"],
            pyxis=["--container-entrypoint"],
            pod={"container": {"args": list(sandbox.command)}},
        )
    return _Rule(
        docker_api={"Entrypoint": [""]},
        docker=["--entrypoint="],
        podman=["--entrypoint="],
        apptainer=["exec"],
        pyxis=["--no-container-entrypoint"],
        pod={"container": {"command": list(sandbox.command)}},
    )


def _no_network() -> _Rule:
    """Returns the rule that leaves the container only a loopback interface."""
    return _Rule(
        docker_api={"HostConfig": {"NetworkMode": "none"}},
        docker=["--network=none"],
        podman=["--network=none"],
        apptainer=["--net", "--network=none"],
        pyxis=[],  # only its latest releases have a flag, and the others refuse that flag
        pod={},  # only a NetworkPolicy of the cluster can do it
    )


def _no_new_privileges() -> _Rule:
    """Returns the rule that lets no program gain privileges, as a setuid program would."""
    return _Rule(
        docker_api={"HostConfig": {"SecurityOpt": ["no-new-privileges"]}},
        docker=["--security-opt=no-new-privileges"],
        podman=["--security-opt=no-new-privileges"],
        apptainer=[],  # it never allows that
        pyxis=["--no-container-remap-root"],
        pod={
            "spec": {"securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}},
            "container": {"securityContext": {"allowPrivilegeEscalation": False}},
        },
    )


def _no_capabilities() -> _Rule:
    """Returns the rule that drops all capabilities."""
    return _Rule(
        docker_api={"HostConfig": {"CapDrop": ["ALL"]}},
        docker=["--cap-drop=ALL"],
        podman=["--cap-drop=ALL"],
        apptainer=["--no-privs"],
        pyxis=[],  # a user who is not mapped to root has none
        pod={"container": {"securityContext": {"capabilities": {"drop": ["ALL"]}}}},
    )


def _no_settings_of_the_host(
    image_env: Mapping[str, str], client_variables: Collection[str]
) -> _Rule:
    """Returns the rule that keeps the host's proxies, folders and tokens out of the container."""
    return _Rule(
        docker_api={},  # the daemon adds none
        docker=_flags_against_docker_proxies(image_env, client_variables),
        podman=["--http-proxy=false"],
        # Apptainer has no flag against proxies, so node.sh unsets PROXY_VARIABLES.
        apptainer=[
            "--containall",
            "--no-eval",
            "--no-umask",
            "--no-mount=bind-paths,cwd,hostfs,home,tmp",  # an empty home or /tmp hides the image's
        ],
        pyxis=["--no-container-mount-home"],
        pod={"spec": {"automountServiceAccountToken": False, "enableServiceLinks": False}},
    )


def _flags_against_docker_proxies(
    image_env: Mapping[str, str], client_variables: Collection[str]
) -> list[str]:
    """Returns flags that stop Docker's client from adding the proxies of its config file.

    The client has no switch for that, but it leaves alone a variable that `--env` names. A name
    with no value unsets the variable, unless the client's own environment has a value for it.
    """
    flags = []
    for name in PROXY_VARIABLES:
        if name in image_env:
            flags.append(f"--env={name}={image_env[name]}")
        elif name in client_variables:
            flags.append(f"--env={name}=")
        else:
            flags.append(f"--env={name}")
    return flags


def _writable_root() -> _Rule:
    """Returns the rule that lets programs change the image's files, until the container ends."""
    return _Rule(
        docker_api={},  # it is the default of Docker, Podman and Kubernetes
        docker=[],
        podman=[],
        apptainer=["--writable-tmpfs"],
        pyxis=["--container-writable"],
        pod={},
    )


def _read_only_root() -> _Rule:
    """Returns the rule that keeps programs from changing the image's files."""
    return _Rule(
        docker_api={"HostConfig": {"ReadonlyRootfs": True}},
        docker=["--read-only"],
        podman=["--read-only"],
        apptainer=[],  # node.sh refuses these two, which would have no writable /tmp
        pyxis=[],
        pod={"container": {"securityContext": {"readOnlyRootFilesystem": True}}},
    )


def _volume_for_files(folder: str) -> _Rule:
    """Returns the rule that lets an engine copy files into `folder` of a read-only container."""
    return _Rule(
        docker_api={"Volumes": {folder: {}}},
        docker=[f"--volume={folder}"],
        podman=[f"--volume={folder}"],
        apptainer=[],  # the others get their files as a mount
        pyxis=[],
        pod={},
    )


def _user(account: str) -> _Rule:
    """Returns the rule that runs the command as USER or USER:GROUP."""
    security = {}
    for key, name in zip(("runAsUser", "runAsGroup"), account.split(":"), strict=False):
        if name.isdecimal():  # a pod takes no names, and `new_ticket` refuses them
            security[key] = int(name)
    return _Rule(
        docker_api={"User": account},
        docker=[f"--user={account}"],
        podman=[f"--user={account}"],
        apptainer=[],  # node.sh refuses these two, which always run as the caller
        pyxis=[],
        pod={"container": {"securityContext": security}},
    )


def _variables(env: Mapping[str, str]) -> _Rule:
    """Returns the rule that sets variables in the container."""
    assignments = [f"{name}={value}" for name, value in env.items()]
    flags = [f"--env={assignment}" for assignment in assignments]
    pod_env = [{"name": name, "value": value} for name, value in env.items()]
    return _Rule(
        docker_api={"Env": assignments},
        docker=flags,
        podman=flags,
        apptainer=flags,
        pyxis=[],  # it has no flag with a value, and only this host's sandboxes set variables
        pod={"container": {"env": pod_env}},
    )


def _working_dir(folder: str) -> _Rule:
    """Returns the rule that starts the command in `folder`, which is the image's WORKDIR."""
    return _Rule(
        docker_api={},  # all but Apptainer read it from the image
        docker=[],
        podman=[],
        apptainer=[f"--pwd={folder}"],
        pyxis=[],
        pod={},
    )


def _shared_memory() -> _Rule:
    """Returns the rule that gives /dev/shm enough room for a framework's worker processes."""
    gibibytes = int(SHARED_MEMORY.removesuffix("g"))
    in_memory = {"emptyDir": {"medium": "Memory", "sizeLimit": f"{gibibytes}Gi"}}
    return _Rule(
        docker_api={"HostConfig": {"ShmSize": gibibytes << 30}},
        docker=[f"--shm-size={SHARED_MEMORY}"],
        podman=[f"--shm-size={SHARED_MEMORY}"],
        apptainer=[],  # neither of these two makes /dev/shm small
        pyxis=[],
        pod=_pod_volume("shm", in_memory, {"mountPath": "/dev/shm"}),
    )


def _scratch(folder: str, volume_name: str) -> _Rule:
    """Returns the rule that makes `folder` an empty folder in which any user can write."""
    return _Rule(
        docker_api={"HostConfig": {"Tmpfs": {folder: _SCRATCH_OPTIONS}}},
        docker=[f"--tmpfs={folder}:{_SCRATCH_OPTIONS}"],
        podman=[f"--tmpfs={folder}:{_SCRATCH_OPTIONS}"],
        apptainer=[],  # for these two, node.sh mounts a temporary folder of the node
        pyxis=[],
        pod=_pod_volume(volume_name, {"emptyDir": {}}, {"mountPath": folder}),
    )


def _no_health_check() -> _Rule:
    """Returns the rule that keeps the image's HEALTHCHECK from running beside the command."""
    return _Rule(
        docker_api={"Healthcheck": {"Test": ["NONE"]}},
        docker=["--no-healthcheck"],
        podman=["--no-healthcheck"],
        apptainer=[],  # the others never run it
        pyxis=[],
        pod={},
    )


def _label() -> _Rule:
    """Returns the rule that labels the container, so that an administrator can tell it apart."""
    return _Rule(
        docker_api={"Labels": {SANDBOX_LABEL: "1"}},
        docker=[f"--label={SANDBOX_LABEL}=1"],
        podman=[f"--label={SANDBOX_LABEL}=1"],
        apptainer=[],  # these two have no labels
        pyxis=[],
        pod={},  # its Job labels it
    )


def _log(keeps_log: bool) -> _Rule:
    """Returns the rule that makes the engine keep the container's output, or keep none of it."""
    driver = "json-file" if keeps_log else "none"
    options = {"max-size": "64m"} if keeps_log else {}
    flags = [f"--log-driver={driver}"]
    flags += [f"--log-opt={name}={value}" for name, value in options.items()]
    return _Rule(
        docker_api={"HostConfig": {"LogConfig": {"Type": driver, "Config": options}}},
        docker=flags,
        podman=flags,
        apptainer=[],  # these two keep no log
        pyxis=[],
        pod={},  # a pod always has a log
    )


def _gpu(gpu: GpuPassthrough) -> _Rule:
    """Returns the rule that gives the container a GPU's devices, groups and variables."""
    host_config: dict[str, Any] = {
        "Devices": [_api_device(path) for path in gpu.devices],
        "GroupAdd": list(gpu.groups),
    }
    if gpu.gpu_request:
        request = {"DeviceIDs": [gpu.gpu_request], "Capabilities": [["gpu"]]}
        host_config["DeviceRequests"] = [request]
    if gpu.cdi_device:
        host_config["DeviceRequests"] = [{"Driver": "cdi", "DeviceIDs": [gpu.cdi_device]}]
    if gpu.runtime:
        host_config["Runtime"] = gpu.runtime
    api_env = [f"{name}={value}" for name, value in gpu.env.items()]
    pod_env = [{"name": name, "value": value} for name, value in gpu.env.items()]
    return _Rule(
        docker_api={"Env": api_env, "HostConfig": host_config},
        docker=gpu_flags(gpu),
        podman=gpu_flags(gpu),
        apptainer=[],  # for these two, node.sh asks for the GPU that it has found
        pyxis=[],
        pod={"container": {"env": pod_env}},  # the cluster's device plugin adds the devices
    )


def _no_selinux_label() -> _Rule:
    """Returns the rule without which SELinux denies the host's devices and files to a container."""
    return _Rule(
        docker_api={"HostConfig": {"SecurityOpt": ["label=disable"]}},
        docker=["--security-opt=label=disable"],
        podman=["--security-opt=label=disable"],
        apptainer=[],  # these two set no label
        pyxis=[],
        pod={},  # the `restricted` standard forbids it
    )


def _read_only_mount(source: Path, target: str, volume_name: str) -> _Rule:
    """Returns the rule that shows the host's `source` at `target` in the container, read-only."""
    api_mount = {"Type": "bind", "Source": str(source), "Target": target, "ReadOnly": True}
    flag = "--mount=" + _as_csv(["type=bind", f"source={source}", f"target={target}", "readonly"])
    host_path = {"hostPath": {"path": str(source)}}
    return _Rule(
        docker_api={"HostConfig": {"Mounts": [api_mount]}},
        docker=[flag],
        podman=[flag],
        apptainer=[flag],
        pyxis=[f"--container-mounts={source}:{target}:ro"],
        pod=_pod_volume(volume_name, host_path, {"mountPath": target, "readOnly": True}),
    )


def _api_device(path: str) -> dict[str, str]:
    """Returns the entry with which Docker's API passes a device file through at the same path."""
    return {"PathOnHost": path, "PathInContainer": path, "CgroupPermissions": "rwm"}


def _pod_volume(name: str, volume: Mapping[str, Any], mount: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the parts of a pod that declare a volume, and that mount it in the container."""
    return {
        "spec": {"volumes": [{"name": name, **volume}]},
        "container": {"volumeMounts": [{"name": name, **mount}]},
    }


def _as_csv(fields: Sequence[str]) -> str:
    """Joins the fields as one line of CSV, so that a comma or a quote in a path stays text."""
    line = io.StringIO()
    csv.writer(line).writerow(fields)
    return line.getvalue().removesuffix("\r\n")


def _merge_into(document: dict[str, Any], addition: Mapping[str, Any]) -> None:
    """Adds the keys of `addition` to `document`. Nested objects merge, and lists are joined."""
    for key, value in addition.items():
        if isinstance(value, dict):
            _merge_into(document.setdefault(key, {}), value)
        elif isinstance(value, list):
            document.setdefault(key, []).extend(value)
        else:
            document[key] = value
