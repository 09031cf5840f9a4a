"""Reads a GPU's arch from its number or its name."""

import re

from imagesmith.compat.archs import generation_names, generation_of, is_known
from imagesmith.compat.tables import bundled, table
from imagesmith.model.arch import dotted

_NUMBER = re.compile(r"(?:sm|compute)?[-_ ]?(\d{1,2})\.?(\d)[af]?", re.ASCII)
_HIGHEST_FUTURE_ARCH = 199  # above it, a number is a model, such as 980, or __CUDA_ARCH__
_WORD_BREAK = re.compile(
    r"[-_\s]+|(?<=[gr]tx)(?=\w)|(?<=\d)(?=ti\b|ada)|(?:(?<=mx)|(?<=pro))(?=\d)"
)
_MACHINE_TYPE = re.compile(
    r"[a-z]\d\w*-(\w+gpu|standard)-\w+|[a-z]\d[\w-]*\.(\w*large|medium|metal)"
)
_OTHER_VENDOR = re.compile(r"\b(amd|radeon|intel|arc|apple)\b")
_LIKE_A_MODEL = re.compile(r"\b([a-w]\d{2,4}|[gr]tx? \d{3,4}|(sm|compute) ?\d+)\b")
_BY_NUMBER = "`nvidia-smi --query-gpu=compute_cap --format=csv` prints the number to give"


def parse_arch(text: str) -> int:
    """Reads 80, 8.0, sm_80 or A100. An arch newer than all that we know is accepted."""
    typed = text.strip().lower()
    if "@" in typed:
        raise ValueError(f"'{text}' names a driver, which has no meaning here; give the GPU alone")
    if found := _NUMBER.fullmatch(typed):
        arch = int(found[1] + found[2])
        if is_known(arch) or max(map(int, bundled("archs"))) < arch <= _HIGHEST_FUTURE_ARCH:
            return arch
        raise ValueError(f"no GPU has compute capability {dotted(arch)}")
    if _MACHINE_TYPE.fullmatch(typed):
        raise ValueError(f"'{text}' is a cloud's machine type; give its GPU, such as A100")
    words = _spaced(typed)
    if _OTHER_VENDOR.search(words):
        raise ValueError(f"'{text}' is not an NVIDIA GPU")

    named, rest = _find_names(words)
    archs = named | _numbers_in(typed)
    if len(archs) > 1 or (named and _has_another_model(rest, min(named))):
        raise ValueError(f"'{text}' names more than one GPU; put commas between them")
    if not named:
        raise ValueError(_unknown(text, words))
    arch = named.pop()
    generation = generation_of(arch)
    for word in rest.split():
        if generation and word != generation and word in generation_names():
            raise ValueError(f"'{text}' mixes the names of two generations; {_BY_NUMBER}")
    return arch


def _find_names(words: str) -> tuple[set[int], str]:
    """Returns the archs of the products that are named, and the words that belong to none."""
    bundled_archs: set[int] = set()
    added_archs: set[int] = set()
    rest = words
    for arch, row in table("archs").items():
        added = [re.escape(_spaced(name)) for name in row.get("added_gpus", ())]
        for patterns, archs in ((row["gpus"], bundled_archs), (added, added_archs)):
            for pattern in patterns:
                if re.search(rf"\b{pattern}\b", words):
                    archs.add(int(arch))
                    rest = re.sub(rf"\b{pattern}\b", " ", rest)
    return bundled_archs or added_archs, rest


def _numbers_in(typed: str) -> set[int]:
    """Returns the archs that stand as words of their own. The 80 of "80 GB" is none."""
    archs = set()
    for word in re.sub(r"\d+ ?gi?b?\b", "", typed).split():
        found = _NUMBER.fullmatch(word)
        if found and is_known(arch := int(found[1] + found[2])) and arch >= 50:
            archs.add(arch)
    return archs


def _has_another_model(rest: str, arch: int) -> bool:
    models = [found[0] for found in _LIKE_A_MODEL.finditer(rest)]
    return any(re.sub(r"^(sm|compute) ?", "", model) != str(arch) for model in models)


def _unknown(text: str, words: str) -> str:
    if found := re.search(r"\brtx ([3-6]000)\b", words):
        choices = (
            f"Quadro RTX {found[1]}, RTX A{found[1]}, RTX {found[1]} Ada or RTX PRO {found[1]}"
        )
        return f"'{text}' fits GPUs of several archs; write {choices}"
    return f"'{text}' is neither a compute capability nor a GPU that imagesmith knows; {_BY_NUMBER}"


def _spaced(name: str) -> str:
    return _WORD_BREAK.sub(" ", name.lower())
