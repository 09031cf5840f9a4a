"""The label in which an image says which models it holds."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

MODELS_LABEL = "imagesmith.models"
MODEL_CHECKSUMS = "/opt/locks/models.sha256"  # of every file, as `sha256sum --check` reads them


@dataclass(frozen=True)
class ImageModel:
    """A model in an image."""

    path: str
    repository: str  # empty for a model from a folder
    commit: str
    digest: str  # of the names and hashes of its files

    def __str__(self) -> str:
        """Returns the source and the short hashes, which differ between two different models."""
        files = f"files {self.digest[:12]}"
        if self.repository:
            return f"{self.commit[:12]}, {files}, of {self.repository}"
        return files


def models_label(models: Sequence[ImageModel]) -> dict[str, str]:
    """Returns the label that lists the models, or no label if there are none."""
    if not models:
        return {}
    return {MODELS_LABEL: json.dumps([asdict(model) for model in models], separators=(",", ":"))}


def read_models_label(labels: Mapping[str, str]) -> list[ImageModel]:
    """Returns the models that an image's label lists. A label that is not ours lists none."""
    models = []
    try:
        for row in json.loads(labels.get(MODELS_LABEL) or "[]"):
            values = [str(row[key]) for key in ("path", "repository", "commit", "digest")]
            models.append(ImageModel(*values))
    except (ValueError, TypeError, KeyError):
        return []
    return models
