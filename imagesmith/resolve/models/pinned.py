"""A model with its locked files, and the layers that they fill. Pure."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from imagesmith.model.image_models import ImageModel
from imagesmith.resolve.lockfile import LockedModel, ModelFile

# Registries limit the size of a layer, and a host pulls several layers at once.
_MOST_BYTES_IN_A_LAYER = 8_000_000_000
_LAYERS_OF_A_HUGE_MODEL = 16


@dataclass(frozen=True)
class PinnedModel:
    """Locked files of a model, and the folder in the image that they go to."""

    target: str
    locked: LockedModel
    folder: Path | None = None  # on this host, for a model that is in no repository

    @property
    def files(self) -> Sequence[ModelFile]:
        """Lists the files, sorted by name."""
        return self.locked.files

    @property
    def size(self) -> int:
        """Returns the bytes of all the files."""
        return sum(file.size for file in self.files)

    @property
    def digest(self) -> str:
        """Returns a hash of the names and contents of the files."""
        text = "".join(f"{file.sha256}  {file.name}\n" for file in self.files)
        return hashlib.sha256(text.encode()).hexdigest()

    @property
    def in_image(self) -> ImageModel:
        """Returns what an image's label says of the model."""
        locked = self.locked
        return ImageModel(self.target, locked.repository or "", locked.commit or "", self.digest)

    def layers(self) -> list["PinnedModel"]:
        """Returns the part of the model for each layer. Only a very large model has several."""
        limit = max(_MOST_BYTES_IN_A_LAYER, self.size // _LAYERS_OF_A_HUGE_MODEL)
        groups: list[list[ModelFile]] = [[]]
        filled = 0
        for file in self.files:
            if filled + file.size > limit and min(filled, file.size) > limit // 100:
                groups.append([])
                filled = 0
            groups[-1].append(file)
            filled += file.size
        parts = [self.locked.model_copy(update={"files": group}) for group in groups]
        return [PinnedModel(self.target, part, self.folder) for part in parts]


def checksums_text(models: Sequence[PinnedModel]) -> str:
    """Returns the hash and the path in the image of each file, in the format of `sha256sum`."""
    lines = []
    for model in models:
        lines += [f"{file.sha256}  {model.target}/{file.name}\n" for file in model.files]
    return "".join(lines)
