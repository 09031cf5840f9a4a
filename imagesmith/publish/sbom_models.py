"""Describes an image's models as components of a CycloneDX SBOM. Pure."""

from collections.abc import Mapping
from typing import Any

from imagesmith.model.image_models import ImageModel, read_models_label


def model_components(labels: Mapping[str, str], checksums: str) -> list[dict[str, Any]]:
    """Returns a component for each model. `checksums` has the hash and the path of every file."""
    hashes_by_path = {}
    for line in checksums.splitlines():
        sha256, _, path = line.partition("  ")
        hashes_by_path[path] = sha256
    components = []
    models = read_models_label(labels)
    for model in sorted(models, key=lambda model: model.path, reverse=True):  # inner folders first
        files = []
        for path in [path for path in hashes_by_path if path.startswith(f"{model.path}/")]:
            hashes = [{"alg": "SHA-256", "content": hashes_by_path.pop(path)}]
            name = path.removeprefix(f"{model.path}/")
            files.append({"type": "file", "name": name, "hashes": hashes})
        components.append(_model_component(model) | {"components": files})
    return components


def _model_component(model: ImageModel) -> dict[str, Any]:
    """Returns a model's component without its files. A model from a folder has no package URL."""
    component = {
        "type": "machine-learning-model",
        "bom-ref": f"model:{model.path}",
        "name": model.repository or model.path,
        "version": model.commit or model.digest,
        "properties": [{"name": "imagesmith:path", "value": model.path}],
    }
    if model.repository:
        component["purl"] = f"pkg:huggingface/{model.repository}@{model.commit}"
    return component
