"""Reads a fleet's GPUs from what `nvidia-smi --query-gpu` or `kubectl get nodes` has printed."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from imagesmith._util.text import sentence, some
from imagesmith._util.text_files import read_bytes
from imagesmith.compat.archs import is_tegra
from imagesmith.compat.forward import is_data_centre
from imagesmith.compat.gpu_names import parse_arch
from imagesmith.config import values
from imagesmith.config.fleet_csv import REMEDY, FleetRow, read_rows
from imagesmith.model.errors import InputError
from imagesmith.model.fleet import FleetGpu, distinct_gpus
from imagesmith.model.versions import numbers

_MAX_BYTES = 200_000_000


def read_fleet(path: Path, notice: Callable[[str], None]) -> tuple[FleetGpu, ...]:
    """Returns the GPUs in a CSV or JSON file: each kind of GPU once for each of its drivers."""
    data = read_bytes(path, REMEDY, _MAX_BYTES)
    # Only the cells that are read need to be text. Joined files have a byte order mark each.
    text = data.decode(json.detect_encoding(data), "replace").replace("\ufeff", "").rstrip("\x1a")
    rows: Iterable[FleetRow]
    if text.lstrip().startswith("{"):
        rows = _rows_of_nodes(path, text, notice)
    else:
        rows = read_rows(path, text)
    gpus = distinct_gpus(map(_parse_gpu, rows))
    if not gpus:
        raise InputError(f"{path} lists no GPU.", REMEDY)
    return tuple(sorted(gpus, key=lambda gpu: (gpu.arch, numbers(gpu.driver or ""))))


def _parse_gpu(row: FleetRow) -> FleetGpu:
    """Returns a row's GPU. Its arch comes from the compute capability, or else from the model."""
    model = row.model.removeprefix("NVIDIA").strip(" -")
    try:
        arch = parse_arch(row.capability or model)
        if not row.driver or is_tegra(arch):  # a Jetson goes by its JetPack
            return FleetGpu(arch, None, model, is_data_centre(model))
        return FleetGpu(arch, values.driver(row.driver), model, is_data_centre(model))
    except ValueError as error:
        raise InputError(sentence(f"{row.place}: {error}"), REMEDY) from None


def _rows_of_nodes(path: Path, text: str, notice: Callable[[str], None]) -> list[FleetRow]:
    """Returns a row for each node with GPUs in the JSON that `kubectl get nodes` prints."""
    try:
        document = json.loads(text)
        nodes = [_Node(entry) for entry in document.get("items", [document])]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not a list of nodes ({error}).", REMEDY) from None
    unlabelled = [node.name for node in nodes if node.has_gpus and not node.is_labelled]
    if unlabelled:
        raise InputError(
            f"{path}: no label says which GPUs are in {some(unlabelled)}.",
            "Install NVIDIA's GPU Feature Discovery, or name the GPUs with --arch.",
        )
    rows, arm_nodes = [], []
    for node in nodes:
        if node.is_labelled:
            rows.append(FleetRow(f"{path}: {node.name}", node.model, node.capability, node.driver))
            if node.is_arm:
                arm_nodes.append(node.name)
    if arm_nodes:
        notice(f"These nodes need images for --platform linux/arm64: {some(arm_nodes)}.")
    return rows


class _Node:
    """What the labels and resources of a Kubernetes node say about its GPUs."""

    def __init__(self, node: Any) -> None:
        self.name = str(node["metadata"]["name"])
        raw_labels = node["metadata"].get("labels") or {}
        labels = {str(key): str(value) for key, value in raw_labels.items()}
        resources = (node.get("status") or {}).get("capacity") or {}
        self.has_gpus = any(
            name.startswith("nvidia.com/") and str(count) != "0"
            for name, count in resources.items()
        )
        self.is_arm = labels.get("kubernetes.io/arch") == "arm64"
        gke_model = labels.get("cloud.google.com/gke-accelerator", "")
        self.model = labels.get("nvidia.com/gpu.product") or gke_model
        self.capability = _version_in(labels, "nvidia.com/gpu.compute", "major", "minor")
        driver_in_parts = _version_in(labels, "nvidia.com/cuda.driver", "major", "minor", "rev")
        self.driver = labels.get("nvidia.com/cuda.driver-version.full") or driver_in_parts
        self.is_labelled = bool(self.model or self.capability)


def _version_in(labels: Mapping[str, str], prefix: str, *parts: str) -> str:
    """Joins the values of the labels PREFIX.PART with dots. A missing label is skipped."""
    return ".".join(filter(None, (labels.get(f"{prefix}.{part}") for part in parts)))
