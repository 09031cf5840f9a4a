"""Reads a GPU's arch from its number or its name."""

import re

from imagesmith.compat.archs import generation_names, generation_of, is_known
from imagesmith.compat.tables import bundled, table
from imagesmith.model.arch import dotted

WITH_GRACE = re.compile(r"\bg[hb]\d|spark")  # GPUs that come with NVIDIA's Arm processor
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
    """Returns the arch for text such as 80, 8.0, sm_80 or A100, or raises ValueError.

    A number that is higher than every arch in the table is accepted, as a future arch.
    """
    lowered = text.strip().lower()
    if "@" in lowered:
        raise ValueError(f"'{text}' names a driver, which has no meaning here; give the GPU alone")
    arch = _read_number(lowered)
    if arch is None:
        return _arch_of_product(text)
    newest_bundled = max(map(int, bundled("archs")))
    if is_known(arch) or newest_bundled < arch <= _HIGHEST_FUTURE_ARCH:
        return arch
    raise ValueError(f"no GPU has compute capability {dotted(arch)}")


def name_patterns() -> dict[str, object]:
    """Returns the patterns by which a name is read, for the report's page to read names with."""
    bundled_names, added_names = {}, {}
    for arch, row in table("archs").items():
        bundled_names[arch] = row["gpus"]
        added_names[arch] = [_spaced(name) for name in row.get("added_gpus", ())]
    return {
        "number": _NUMBER.pattern,
        "wordBreak": _WORD_BREAK.pattern,
        "machineType": _MACHINE_TYPE.pattern,
        "otherVendor": _OTHER_VENDOR.pattern,
        "likeAModel": _LIKE_A_MODEL.pattern,
        "withGrace": WITH_GRACE.pattern,
        "products": bundled_names,
        "addedProducts": added_names,
    }


def _read_number(word: str) -> int | None:
    """Returns 80 for "80", "8.0" or "sm_80", and None for a word that is not such a number."""
    match = _NUMBER.fullmatch(word)
    return int(match[1] + match[2]) if match else None


def _arch_of_product(text: str) -> int:
    """Returns the arch of the one NVIDIA GPU that the text names, or raises ValueError."""
    lowered = text.strip().lower()
    if _MACHINE_TYPE.fullmatch(lowered):
        raise ValueError(f"'{text}' is a cloud's machine type; give its GPU, such as A100")
    words = _spaced(lowered)
    if _OTHER_VENDOR.search(words):
        raise ValueError(f"'{text}' is not an NVIDIA GPU")

    product_archs, other_words = _find_products(words)
    several_gpus = f"'{text}' names more than one GPU; put commas between them"
    if len(product_archs | _arch_numbers_in(lowered)) > 1:
        raise ValueError(several_gpus)
    if not product_archs:
        raise ValueError(_unknown_gpu_message(text, words))
    arch = product_archs.pop()
    if _names_another_model(other_words, arch):
        raise ValueError(several_gpus)
    if _names_another_generation(other_words, arch):
        raise ValueError(f"'{text}' mixes the names of two generations; {_BY_NUMBER}")
    return arch


def _find_products(words: str) -> tuple[set[int], str]:
    """Returns the archs of the products named in `words`, and the words that name no product.

    The names that a user added count only if no bundled name matches.
    """
    bundled_archs: set[int] = set()
    added_archs: set[int] = set()
    other_words = words
    for arch, row in table("archs").items():
        added_patterns = [re.escape(_spaced(name)) for name in row.get("added_gpus", ())]
        for patterns, archs in ((row["gpus"], bundled_archs), (added_patterns, added_archs)):
            for pattern in patterns:
                if re.search(rf"\b{pattern}\b", words):
                    archs.add(int(arch))
                    other_words = re.sub(rf"\b{pattern}\b", " ", other_words)
    return bundled_archs or added_archs, other_words


def _arch_numbers_in(text: str) -> set[int]:
    """Returns the known archs that appear as words in the text. The 80 of "80 GB" is not one."""
    without_sizes = re.sub(r"\d+ ?gi?b?\b", "", text)
    archs = set()
    for word in without_sizes.split():
        arch = _read_number(word)
        if arch is not None and is_known(arch) and arch >= 50:
            archs.add(arch)
    return archs


def _names_another_model(words: str, arch: int) -> bool:
    """Returns True if a word looks like a GPU model, or like an arch other than `arch`."""
    for match in _LIKE_A_MODEL.finditer(words):
        if re.sub(r"^(sm|compute) ?", "", match[0]) != str(arch):
            return True
    return False


def _names_another_generation(words: str, arch: int) -> bool:
    """Returns True if a word is the name of a generation that the arch does not belong to."""
    generation = generation_of(arch)
    if generation is None:  # the user added this arch, so its generation is unknown
        return False
    other_generations = set(generation_names()) - {generation}
    return not other_generations.isdisjoint(words.split())


def _unknown_gpu_message(text: str, words: str) -> str:
    """Returns the error message for text that names no known GPU, or an ambiguous one."""
    ambiguous = re.search(r"\brtx ([3-6]000)\b", words)
    if ambiguous:
        model = ambiguous[1]
        choices = f"Quadro RTX {model}, RTX A{model}, RTX {model} Ada or RTX PRO {model}"
        return f"'{text}' fits GPUs of several archs; write {choices}"
    return f"'{text}' is neither a compute capability nor a GPU that imagesmith knows; {_BY_NUMBER}"


def _spaced(name: str) -> str:
    """Returns the name in lower case with spaces between its words: "RTX3090" gives "rtx 3090"."""
    return _WORD_BREAK.sub(" ", name.lower())
