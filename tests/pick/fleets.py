"""Made-up nodes, certificates for them, and a plain reading of Kubernetes' node selectors."""

import json
from itertools import product

from imagesmith.model.driver_floor import CompatDriver
from imagesmith.store.certificate import store
from tests.certify.records import store_record

ARCHS = {
    "Tesla-T4": 75,
    "NVIDIA-A100-SXM4-80GB": 80,
    "NVIDIA-L4": 89,
    "NVIDIA-GeForce-RTX-4090": 89,
    "NVIDIA-H100-80GB-HBM3": 90,
    "NVIDIA-GH200-480GB": 90,
    "NVIDIA-B200": 100,
}
T4, A100, L4, RTX_4090, H100, GH200, B200 = ARCHS
DRIVERS = ("535.183.01", "570.86.15", "580.95.05")
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
MAJOR, MINOR = "nvidia.com/gpu.compute.major", "nvidia.com/gpu.compute.minor"
BRANCH, CPU = "nvidia.com/cuda.driver-version.major", "kubernetes.io/arch"
LIBCUDA_580 = CompatDriver("580.95.05", (535, 570))


def bare_node(name, labels, resource="nvidia.com/gpu"):
    labels = {CPU: "amd64", "kubernetes.io/hostname": name, **labels}
    room = {"cpu": "64", "memory": "512Gi", "pods": "250", resource: "8"}
    return {
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {"capacity": room, "allocatable": room},
    }


def node(name, model, driver, labels=None):
    """A node as NVIDIA's GPU Feature Discovery labels it."""
    major, minor = divmod(ARCHS[model], 10)
    own = {"nvidia.com/gpu.product": model, MAJOR: str(major), MINOR: str(minor)}
    own[CPU] = "arm64" if model == GH200 else "amd64"
    if driver:
        parts = zip(("major", "minor", "revision"), driver.split("."), strict=False)
        own |= {f"nvidia.com/cuda.driver-version.{part}": value for part, value in parts}
        own["nvidia.com/cuda.driver-version.full"] = driver
    return bare_node(name, own | (labels or {}))


def mixed_nodes():
    """Every GPU with every driver, in two zones by turns, and a node with no GPU."""
    nodes = [bare_node("cpu", {}, "example.com/other")]
    for number, (model, driver) in enumerate(product(ARCHS, DRIVERS)):
        short = model.lower().replace("geforce-rtx-", "").split("-")[1]
        labels = {"topology.kubernetes.io/zone": "ab"[number % 2], "pool": f"pool-{number % 4}"}
        nodes.append(node(f"{short}-{driver[:3]}", model, driver, labels))
    return nodes


def write_nodes(folder, nodes):
    path = folder / "nodes.json"
    path.write_text(json.dumps({"kind": "List", "items": nodes}))
    return path


def certify(digest, archs, floor, libcuda=None, **fields):
    """Stores a certificate for each arch, with this driver floor."""
    for arch in archs:
        certificate, _ = store_record("torch", digest, arch=arch, **fields)
        certificate.driver_floor, certificate.compat_driver = floor, libcuda
        store(certificate)


def affinity(*terms):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}


def term(*expressions):
    listed = [
        {"key": key, "operator": operator} | ({"values": list(values)} if values else {})
        for key, operator, *values in expressions
    ]
    return {"matchExpressions": listed}


def selected(nodes, spec):
    """Names the nodes that a pod's spec allows."""
    return {each["metadata"]["name"] for each in nodes if _allows(spec, each["metadata"])}


def _allows(spec, metadata):
    labels, name = metadata["labels"], metadata["name"]
    if spec.get("nodeName", name) != name:
        return False
    if any(labels.get(key) != value for key, value in spec.get("nodeSelector", {}).items()):
        return False
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED)
    if required is None:
        return True
    for each in required["nodeSelectorTerms"]:
        results = [_holds(asked, labels) for asked in each.get("matchExpressions", [])]
        results += [_holds(asked, {"metadata.name": name}) for asked in each.get("matchFields", [])]
        if results and all(results):
            return True
    return False


def _holds(asked, labels):
    value, values = labels.get(asked["key"]), asked.get("values")
    is_number = value is not None and value.isdigit()
    match asked["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt":
            return is_number and int(value) > int(values[0])
        case "Lt":
            return is_number and int(value) < int(values[0])
