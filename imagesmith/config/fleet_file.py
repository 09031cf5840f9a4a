"""Reads a fleet's GPUs from what `nvidia-smi --query-gpu` or `kubectl get nodes` has printed."""

import json
import re
from itertools import chain
from pathlib import Path

from imagesmith._util.text import sentence, some
from imagesmith._util.text_files import read_bytes
from imagesmith.compat.archs import is_tegra
from imagesmith.compat.forward import is_data_centre
from imagesmith.compat.gpu_names import WITH_GRACE, parse_arch
from imagesmith.config import values
from imagesmith.config.fleet_csv import REMEDY, FleetRow, read_rows
from imagesmith.config.fleet_nodes import AlikeNodes, read_nodes
from imagesmith.model import node_labels
from imagesmith.model.errors import InputError
from imagesmith.model.finding import Finding
from imagesmith.model.fleet import Fleet, FleetGpu, NodeGroup, UnreadNodes
from imagesmith.model.platform import ARM64, Platform, parse_platform

_MAX_BYTES = 1_000_000_000


def read_fleet(path: Path) -> Fleet:
    """Returns the nodes in a CSV or JSON file, in groups that have the same hardware."""
    text = _read_text(path)
    is_json = re.match(r"\s*\{", text)
    fleet = _fleet_of_nodes(path, text) if is_json else _fleet_of_rows(path, text)
    if not (fleet.groups or fleet.unread):
        raise InputError(f"{path} lists no GPU.", REMEDY)
    return fleet


def group_of_gpu(
    gpu: FleetGpu, platform: Platform | None = None, names: tuple[str, ...] = ()
) -> NodeGroup:
    """Returns nodes with this GPU, and with the labels that GPU Feature Discovery would set."""
    labels = dict(zip(node_labels.CAPABILITY, map(str, divmod(gpu.arch, 10)), strict=True))
    if gpu.driver:
        parts = gpu.driver.split(".")
        labels.update(zip(node_labels.DRIVER_PARTS, parts, strict=False))
        labels.update(zip(node_labels.OLD_DRIVER_PARTS, parts, strict=False))
    if platform:
        labels[node_labels.CPU] = platform.name
    return NodeGroup(gpu, platform, labels, names, has_assumed_labels=True)


def _read_text(path: Path) -> str:
    """Returns the file as text. Only the cells that are read need to be valid text."""
    data = read_bytes(path, REMEDY, _MAX_BYTES)
    text = data.decode(json.detect_encoding(data), "replace")
    return text.replace("\ufeff", "").rstrip("\x1a")  # joined files have a byte order mark each


def _fleet_of_rows(path: Path, text: str) -> Fleet:
    """Reads a CSV file. A line with no host's name is named by its number."""
    gpus: dict[tuple[str, str, str], FleetGpu] = {}
    names: dict[tuple[str, str, str], list[str]] = {}
    for row in read_rows(path, text):
        cells = (row.model, row.capability, row.driver)
        if cells not in gpus:
            gpus[cells] = _gpu_of_row(row)
        names.setdefault(cells, []).append(row.host or Path(row.place).name)
    groups = []
    for cells, gpu in gpus.items():
        group = group_of_gpu(gpu, _platform_by_gpu(gpu), tuple(dict.fromkeys(names[cells])))
        product = "-".join(re.findall(r"[\w.-]+", cells[0], re.ASCII))
        groups.append(group.with_label(node_labels.PRODUCT, product) if product else group)
    return Fleet(groups)


def _gpu_of_row(row: FleetRow) -> FleetGpu:
    """Returns the GPU on a line of a CSV file, or raises an InputError that names the line."""
    try:
        return _parse_gpu(row.model, row.capability, row.driver)
    except ValueError as error:
        raise InputError(sentence(f"{row.place}: {error}"), REMEDY) from None


def _fleet_of_nodes(path: Path, text: str) -> Fleet:
    """Reads kubectl's JSON. Nodes whose labels do not tell their hardware are kept apart."""
    groups, unread = [], []
    unlabelled: list[AlikeNodes] = []
    for nodes in read_nodes(path, text):
        model_key = nodes.model_key()
        if not (model_key or nodes.capability):
            unlabelled.append(nodes)
            continue
        try:
            groups.append(_group_of_nodes(nodes, model_key))
        except ValueError as error:
            message = sentence(f"The labels of {some(nodes.names)} cannot be used: {error}")
            remedy = "Correct the labels, or leave such nodes out with kubectl's --selector."
            problem = Finding("unreadable", message, remedy)
            unread.append(UnreadNodes(nodes.names, [nodes.labels], problem))
    if unlabelled:
        unread.insert(0, _as_unread(unlabelled))
    return Fleet(groups, unread)


def _as_unread(unlabelled: list[AlikeNodes]) -> UnreadNodes:
    """Joins all the nodes whose GPU no label names, as they have one remedy."""
    names = sorted(chain.from_iterable(nodes.names for nodes in unlabelled))
    message = f"No label says which GPUs are in {some(names)}."
    remedy = "Install NVIDIA's GPU Feature Discovery, or give them a label such as gpu-model=A100."
    label_sets = [nodes.labels for nodes in unlabelled]
    return UnreadNodes(names, label_sets, Finding("unreadable", message, remedy))


def _group_of_nodes(nodes: AlikeNodes, model_key: str | None) -> NodeGroup:
    """Returns the nodes with their GPU and processor. Raises ValueError for an unknown one."""
    model = nodes.labels[model_key] if model_key else ""
    gpu = _parse_gpu(model, nodes.capability, nodes.driver)
    platform = _platform_by_gpu(gpu)
    if node_labels.CPU in nodes.labels:
        platform = parse_platform(nodes.labels[node_labels.CPU])
    return NodeGroup(gpu, platform, nodes.labels, nodes.names, nodes.hostnames, model_key)


def _parse_gpu(model: str, capability: str, driver: str) -> FleetGpu:
    """Returns a GPU, or raises ValueError. The compute capability outranks the model."""
    model = model.removeprefix("NVIDIA").strip(" -")
    arch = parse_arch(capability or model)
    if not driver or is_tegra(arch):  # a Jetson goes by its JetPack
        return FleetGpu(arch, None, model, is_data_centre(model))
    return FleetGpu(arch, values.driver(driver), model, is_data_centre(model))


def _platform_by_gpu(gpu: FleetGpu) -> Platform | None:
    """Returns arm64 for a GPU that comes only with an Arm processor, and else None."""
    if is_tegra(gpu.arch) or WITH_GRACE.search(gpu.model.lower()):
        return ARM64
    return None
