"""Chooses one form of the weights among a repository's files, from their names and sizes. Pure.

A *checkpoint* is one set of weights: a file, or its shards, with their index or external data.
"""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from imagesmith._util.text import size, some
from imagesmith.model.errors import InputError

# A file has the format of the first pattern that its path ends with.
_ENDINGS = {
    "coreml": r"\.(mlpackage|mlmodelc)/.*|\.mlmodel",
    "openvino": r"(?<=openvino)[^/]*\.(bin|xml)",
    "safetensors": r"\.safetensors(\.index(\.\w+)?\.json)?",
    "pickle": r"\.(pt|pth|ckpt)|\.bin\.index(\.\w+)?\.json",
    "onnx": r"\.(onnx|ort)([._]data(_\d+)?)?",
    "gguf": r"\.(gguf|llamafile)",
    "keras": r"\.(h5|keras)(\.index\.json)?",
    "flax": r"\.msgpack(\.index\.json)?",
    "nemo": r"\.nemo",
    "tflite": r"\.tflite",
    "rust": r"\.ot",
    "paddle": r"\.pdparams",
    "bin": r"\.bin",  # of any program, unless its name says "model"
}
_TORCH = ("safetensors", "pickle")
# The formats that one library loads, the most widely used first.
_FAMILIES = (
    _TORCH,
    ("onnx",),
    ("gguf",),
    ("keras",),
    ("flax",),
    ("nemo",),
    ("openvino",),
    ("tflite",),
    ("coreml",),
    ("paddle",),
    ("rust",),
    ("bin",),
)
_SHARD = re.compile(r"[-_.]+\d+-of-\d+|(?<=consolidated)\.\d+")
_VARIANT = re.compile(
    r"[-_.](b?fp?(8|16|32)|q?u?int[48]|q[48]|bnb4|quant|O[1-4]|(non_)?ema)(?![a-z]{2}).*|_quantized"
)
_INDEX_VARIANT = re.compile(r"\.index(\.\w+)\.json")
# What `from_pretrained` looks for in a folder. A pickle has "pytorch_" in its name too.
_STANDARD_NAMES = ("model", "diffusion_model", "adapter_model", "open_clip_model")
_TRAINING_STATE = re.compile(
    r"(.*/)?(optimizer|scheduler|scaler|rng_state(_\d+)?|training_args)\.(pt|pth|bin)"
    r"|(checkpoint-\d+|last-checkpoint)/.*|.*\.tfevents\..*"
)


@dataclass
class _Checkpoint:
    """One set of weights in one format."""

    folder: str
    name: str  # without the shard's number, the variant and the ending
    variant: str  # such as ".fp16" or "_quantized"; empty for the plain weights
    format: str
    files: list[str] = field(default_factory=list)
    size: int = 0

    @property
    def glob(self) -> str:
        """Returns a glob for `files` that matches this checkpoint."""
        if len(self.files) == 1:
            return self.files[0]
        return posixpath.commonprefix(self.files).rstrip("0123456789") + "*"


def default_files(sizes: Mapping[str, int], source: str) -> list[str]:
    """Returns the files to take of a repository: one form of the weights, and all small files.

    `sizes` has every file's size by its path. Raises InputError, with the choices, if the names
    do not show which weights are meant.
    """
    names = [name for name in sorted(sizes) if name != ".gitattributes"]
    names = [name for name in names if not _TRAINING_STATE.fullmatch(name)]
    checkpoints = _checkpoints_among(names, sizes)
    if not checkpoints:
        return names

    candidates = _without_conversions(_in_best_format(checkpoints))
    kept = _of_one_model(candidates, names)
    if kept is None:
        raise _ambiguity_error(candidates, source)
    dropped = [checkpoint for checkpoint in checkpoints if checkpoint not in kept]
    return _without_files_of(dropped, kept, names)


def _checkpoints_among(names: Sequence[str], sizes: Mapping[str, int]) -> list[_Checkpoint]:
    """Groups the files that hold weights into checkpoints."""
    checkpoints: dict[tuple[str, str, str, str], _Checkpoint] = {}
    for name in names:
        if identity := _identity_of(name):
            checkpoint = checkpoints.setdefault(identity, _Checkpoint(*identity))
            checkpoint.files.append(name)
            checkpoint.size += sizes[name]
    return list(checkpoints.values())


def _identity_of(path: str) -> tuple[str, str, str, str] | None:
    """Returns the folder, name, variant and format of a file's checkpoint, or None."""
    for format_name, pattern in _ENDINGS.items():
        ending = re.search(f"({pattern})$", path)
        if not ending:
            continue
        folder, stem = posixpath.split(path[: ending.start()])
        stem = _SHARD.sub("", stem)
        if index_variant := _INDEX_VARIANT.search(path):
            stem += index_variant[1]
        name = _VARIANT.sub("", stem)
        is_pickle = format_name == "bin" and name.endswith("model")
        variant = stem[len(name) :]
        return folder, name.replace("pytorch_", ""), variant, "pickle" if is_pickle else format_name
    return None


def _in_best_format(checkpoints: Sequence[_Checkpoint]) -> list[_Checkpoint]:
    """Returns the checkpoints in the most widely used format that the model itself comes in.

    What a model may read besides, such as voices or a small detector, stays whatever its format is.
    """
    formats = {checkpoint.format for checkpoint in _large_among(checkpoints)}
    for checkpoint in checkpoints:
        if checkpoint.name in _STANDARD_NAMES:
            formats.add(checkpoint.format)
    family = next(family for family in _FAMILIES if formats.intersection(family))
    wanted = (*family, *_TORCH, "bin")
    largest = max(checkpoint.size for checkpoint in checkpoints)
    kept = []
    for checkpoint in checkpoints:
        is_helper = checkpoint.size < largest / 20 and "model" not in checkpoint.files[0]
        if checkpoint.format in wanted or is_helper:
            kept.append(checkpoint)
    return kept


def _without_conversions(checkpoints: Sequence[_Checkpoint]) -> list[_Checkpoint]:
    """Drops a variant where the plain weights exist, and a pickle where safetensors do."""
    plain = {(other.folder, other.name) for other in checkpoints if not other.variant}
    remaining = []
    for checkpoint in checkpoints:
        is_choice = checkpoint.format == "gguf"  # no loader has a default among these
        if is_choice or not checkpoint.variant or (checkpoint.folder, checkpoint.name) not in plain:
            remaining.append(checkpoint)

    safe = {_place_of(other) for other in remaining if other.format == "safetensors"}
    kept = []
    for checkpoint in remaining:
        if checkpoint.format not in ("pickle", "bin") or _place_of(checkpoint) not in safe:
            kept.append(checkpoint)
    return kept


def _place_of(checkpoint: _Checkpoint) -> tuple[str, str, str]:
    """Returns what two formats of the same weights have in common."""
    return checkpoint.folder, checkpoint.name, checkpoint.variant


def _of_one_model(
    checkpoints: Sequence[_Checkpoint], names: Sequence[str]
) -> list[_Checkpoint] | None:
    """Returns the checkpoints that make up one model, or None if they may be several models."""
    in_folders = [checkpoint for checkpoint in checkpoints if checkpoint.folder]
    if "model_index.json" in names and in_folders:  # a pipeline; the top has it again in one file
        return None if _has_rival_variants(in_folders) else in_folders

    at_top = [checkpoint for checkpoint in checkpoints if not checkpoint.folder]
    standard = [checkpoint for checkpoint in at_top if checkpoint.name in _STANDARD_NAMES]
    if standard:
        if _has_rival_variants(standard):
            return None
        others = [checkpoint for checkpoint in checkpoints if checkpoint not in standard]
        main_size = max(checkpoint.size for checkpoint in standard)
        return standard + [other for other in others if not _is_a_copy(other, main_size)]

    large = _large_among(checkpoints)
    if _has_rival_variants(large):
        return None
    models = [checkpoint for checkpoint in large if "mmproj" not in checkpoint.name]
    places = {(checkpoint.format, checkpoint.folder) for checkpoint in large}
    is_one_export = "config.json" in names and len(places) == 1 and large[0].format == "onnx"
    if len(models) == 1 or is_one_export or "modules.json" in names:
        return list(checkpoints)
    return None


def _large_among(checkpoints: Sequence[_Checkpoint]) -> list[_Checkpoint]:
    """Returns the checkpoints that could hold the model. A GGUF file can, whatever its size."""
    largest = max(checkpoint.size for checkpoint in checkpoints)
    least = largest / 10  # 4 bits are an eighth of 32
    return [other for other in checkpoints if other.size >= least or other.format == "gguf"]


def _has_rival_variants(checkpoints: Sequence[_Checkpoint]) -> bool:
    """Returns True if any weights are there in several precisions."""
    distinct = {(checkpoint.folder, checkpoint.name) for checkpoint in checkpoints}
    return len(distinct) < len(checkpoints)


def _is_a_copy(checkpoint: _Checkpoint, main_size: int) -> bool:
    """Returns True for the main weights once more, in the layout of their makers' own code.

    If in doubt it returns False, since a file too many costs less than a file too few.
    """
    return checkpoint.name == "consolidated" or abs(checkpoint.size - main_size) <= main_size / 20


def _without_files_of(
    dropped: Sequence[_Checkpoint], kept: Sequence[_Checkpoint], names: Sequence[str]
) -> list[str]:
    """Returns the names without the dropped checkpoints, and the folders that held only those."""
    dropped_files = set()
    for checkpoint in dropped:
        dropped_files.update(checkpoint.files)
    folders = {checkpoint.folder.partition("/")[0] for checkpoint in dropped}
    folders -= {checkpoint.folder.partition("/")[0] for checkpoint in kept}
    prefixes = tuple(f"{folder}/" for folder in folders if folder)
    return [name for name in names if name not in dropped_files and not name.startswith(prefixes)]


def _ambiguity_error(checkpoints: Sequence[_Checkpoint], source: str) -> InputError:
    """Returns the error that lists the weights to choose from."""
    choices = _large_among(checkpoints)
    listed = some((f"{choice.glob} ({size(choice.size)})" for choice in choices), 30)
    example = choices[0].glob.rstrip("*") + "*"  # a config may have the name of the weights
    return InputError(
        f"{source} has several sets of weights, and none is the default: {listed}.",
        f"Choose, and add any config or tokenizer: {{from: {source}, files: ['{example}']}}.",
        "model-ambiguous",
    )
