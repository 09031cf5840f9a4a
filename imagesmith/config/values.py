"""Parses the values of a matrix and of flags, as people type them. Bad text raises ValueError."""

import posixpath
import re
import shlex
from itertools import pairwise

from imagesmith._util.addresses import masked
from imagesmith._util.text import suggest
from imagesmith.compat.archs import is_tegra
from imagesmith.compat.bugs import bug_ids
from imagesmith.compat.forward import is_data_centre
from imagesmith.compat.gpu_names import parse_arch
from imagesmith.frameworks.registry import aliases, recipes
from imagesmith.model.fleet import FleetGpu
from imagesmith.model.packages import FILE_WAIVER, JIT_WAIVER, PACKAGE_WAIVER
from imagesmith.model.start import START_WAIVER
from imagesmith.model.versions import AUTO, LATEST, major, numbers

PLACEHOLDERS = ("cuda", "cudnn", "python", "arch", "framework", "framework_version")
PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")


def _version_or_keyword(text: str, pattern: str, what: str, example: str) -> str:
    """Returns `auto`, `latest`, or the version in the first group of `pattern`.

    `what` and `example` are for the error message.
    """
    word = text.strip().lower()
    if word in (AUTO, LATEST):
        return word
    if match := re.fullmatch(pattern, word, re.ASCII):
        return match[1]
    raise ValueError(f"'{text}' is not a {what} version such as {example}, auto or latest")


def cuda(text: str) -> str:
    """Parses a CUDA version such as 12.8, 12.8.1 or cu128, and returns at most two numbers."""
    if match := re.fullmatch(r"cu(\d{1,2})(\d)", text.strip().lower(), re.ASCII):
        return f"{match[1]}.{match[2]}"
    return _version_or_keyword(
        text, r"(?:cuda ?)?([1-9]\d?(?:\.\d{1,2})?)(?:\.\d+|\.x)?", "CUDA", "12.8"
    )


def cuda_release(text: str) -> str:
    """Parses a CUDA version, and keeps a third number, which the name of a base image needs."""
    patch = re.fullmatch(r"\D*\d+\.\d+(\.\d+)\s*", text, re.ASCII)
    if patch:
        return cuda(text) + patch[1]
    return cuda(text)


def cudnn(text: str) -> str:
    """Parses a cuDNN version such as 9 or 8.9.7, or `auto` or `latest`."""
    return _version_or_keyword(
        text, r"(?:cudnn ?)?([1-9]\d?(?:\.\d+){0,2})(?:\.\d+)?", "cuDNN", "9"
    )


def python(text: str) -> str:
    """Parses a Python version such as 3.12 or cp312, and refuses a patch release."""
    if match := re.fullmatch(r"(?:cp|py)3(\d{1,2})", text.strip().lower(), re.ASCII):
        return f"3.{match[1]}"
    if match := re.fullmatch(r"(3\.\d+)\.\d+", text.strip(), re.ASCII):
        raise ValueError(f"give {match[1]} for '{text}'; the lock fixes the rest")
    return _version_or_keyword(text, r"(?:py|python ?)?(3\.[1-9]\d?)(?:\.[x*])?", "Python", "3.12")


def release(text: str) -> str:
    """Parses a framework's version such as 2.11.0. `auto` becomes `latest`."""
    if "+" in text:
        raise ValueError(f"'{text}' names a build; give the version alone, and the build as cuda")
    version = _version_or_keyword(
        text,
        r"v?(\d{1,3}(?:\.\d{1,3}){0,2}(?:\.[1-9]|(?:a|b|rc)\d+)?)(?:\.0|\.post\d+)?",
        "framework",
        "2.11.0",
    )
    if version == AUTO:
        return LATEST
    return version


def driver(text: str) -> str:
    """Parses an NVIDIA driver version such as 535, r535 or 535.104.05."""
    if match := re.fullmatch(r"r?(\d{3,4}(?:\.\d+){0,2})", text.strip().lower(), re.ASCII):
        return match[1]
    raise ValueError(f"'{text}' is not a driver version such as 535 or 535.104.05")


def gpu(text: str) -> FleetGpu:
    """Parses an arch or a GPU's name, with its driver if it has one, as in A100@535."""
    name, has_driver, version = (part.strip() for part in text.partition("@"))
    if "://" in name:  # an address is quoted whole, so that its login is masked
        raise ValueError(f"'{text}' is not a GPU")
    if re.search(r"[\s@]", version):
        raise ValueError(f"'{text}' names more than one GPU; put commas between them")
    arch = parse_arch(name)
    if has_driver and is_tegra(arch):
        raise ValueError(f"'{text}' is a Jetson, whose driver comes with its JetPack")
    is_number = re.fullmatch(r"(sm|compute)?[-_ \d.]+[af]?", name.lower())
    model = "" if is_number else name
    return FleetGpu(arch, driver(version) if has_driver else None, model, is_data_centre(model))


def jetpack(text: str) -> str:
    """Parses a JetPack version such as 6.1, or `auto` or `latest`."""
    return _version_or_keyword(text, r"(?:jetpack ?|jp)?([1-9](?:\.\d){0,2})", "JetPack", "6.1")


def combined(text: str) -> str:
    """Parses a value of `combine`, which says what shares an image."""
    word = text.strip().lower()
    word = {"framework": "frameworks", "archs": "arch"}.get(word, word)
    if word in ("frameworks", "arch", "fewest"):
        return word
    raise ValueError(f"'{text}' cannot be combined; use frameworks, arch or fewest")


def yes_or_no(text: str) -> bool:
    """Parses true, yes or on as True, and false, no or off as False."""
    if text.lower() in ("true", "yes", "on"):
        return True
    if text.lower() in ("false", "no", "off"):
        return False
    raise ValueError(f"'{text}' is neither true nor false")


def path(text: str) -> str:
    """Returns a path on the host, unless it is empty or has a control character."""
    if not text.strip() or re.search(r"[\x00-\x1f]", text):
        raise ValueError(f"{text!r} is not the name of a file")
    return text


def framework(text: str) -> str:
    """Returns the name of the known framework that a name or an alias stands for."""
    word = text.strip().lower()
    known = aliases().get(word, word)
    if known in recipes():
        return known
    raise ValueError(f"there is no framework '{text}'. {suggest(word, recipes())}")


def framework_and_release(text: str) -> tuple[str, str | None]:
    """Parses `torch==2.9` or `torch` into the framework, and its version or None."""
    word, equals, version = text.partition("=")
    known = framework(word)
    if not equals:
        return known, None
    return known, release_of(known, release(version.lstrip("=")))


def release_of(name: str, version: str) -> str:
    """Returns `version`, unless it is a lone number far beyond the framework's releases.

    That catches the 9 of [2,9], where 2.9 was meant.
    """
    newest = max(recipes()[name].releases, key=numbers)
    if version.isdecimal() and int(version) > major(newest) + 1:
        raise ValueError(f"there is no {name} {version}; write a version with dots, as {newest}")
    return version


def split_at_commas(text: str) -> list[str]:
    """Splits a list. Refuses a comma that may stand for the dot of a version, as in 2,9."""
    parts = text.split(",")
    for before, after in pairwise(parts):
        left = re.search(r"(?:^|[= ])(\d[\d.]*)$", before)
        right = re.match(r"\d[\d.]*$", after)
        if left and right and not _are_two_values(left[1], right[0]):
            one, two = f"{left[1]}.{right[0]}", f"{left[1]}, {right[0]}"
            raise ValueError(f"'{text}' may be one value or two; write {one} or '{two}'")
    return [part.strip() for part in parts]


def _are_two_values(left: str, right: str) -> bool:
    """Returns True if the numbers around a comma are surely two values, and not one version.

    Examples are 2.9,2.11 and 80,90, and neighbouring major versions such as cuDNN's 8,9.
    """
    if ("." in left and "." in right) or min(major(left), major(right)) >= 10:
        return True
    if major(left) >= 30:  # an arch, as no version is so high
        return True
    return major(right) - major(left) in (0, 1) and ("." in left or major(left) >= 4)


def name(text: str) -> str:
    """Returns the name of a matrix or a workload, if it can be part of an image's tag."""
    if re.fullmatch(r"[a-z0-9]([a-z0-9._-]{0,38}[a-z0-9])?", text):
        return text
    raise ValueError(
        f"'{text}' cannot be part of a tag; use up to 40 lower-case letters, digits, '.', '_', '-'"
    )


def image(text: str) -> str:
    """Returns `text` if it is the name of a container image, with no credentials in it."""
    if re.fullmatch(r"[a-zA-Z0-9][\w.:/@-]{0,400}", text, re.ASCII):
        if re.fullmatch(r"[^@]+(@sha256:[0-9a-f]{64})?", text):
            return text
        raise ValueError("an image name holds no credentials, and a digest has 64 hex digits")
    raise ValueError(f"{text!r} is not an image name such as ubuntu:24.04")


def requirement(text: str) -> str:
    """Parses a Python requirement such as `pillow>=10`, and returns it in normal form."""
    from packaging.requirements import InvalidRequirement, Requirement  # slow to import

    try:
        return str(Requirement(text))
    except InvalidRequirement:
        raise ValueError(masked(f"{text!r} is not a requirement such as 'pillow>=10'")) from None


def pip_line(text: str) -> str:
    """Checks an entry under `pip`: a requirement, or an address or a path that is read later."""
    if re.match(r"\s*-(?!e|-editable)", text):
        raise ValueError("an option is not a requirement; put it in a file under `requirements`")
    is_location = re.search(r"^\s*[-.~]|[/@]|\.(whl|tar\.gz|zip)$", text)
    if is_location:
        return one_line(text)
    return requirement(text)


def one_line(text: str) -> str:
    """Returns `text`, unless it is empty or has a line break or a control character."""
    if not text.strip() or re.search(r"[\x00-\x08\x0a-\x1f\x7f]", text):
        raise ValueError("it is empty, or has a line break or a control character")
    return text


def image_path(text: str) -> str:
    """Returns a path inside an image, unless a Dockerfile would treat a character specially."""
    if re.search(r"[$\\\"']", one_line(text)) or text != text.strip():
        raise ValueError(f"{text!r}: a path in the image holds no '$', quote or backslash")
    return text


def user(text: str) -> str:
    """Returns the user of an image: a name or a number, or USER:GROUP."""
    if re.fullmatch(r"(\d{1,9}|[a-z_][\w-]{0,31})(:(\d{1,9}|[a-z_][\w-]{0,31}))?", text, re.ASCII):
        return text
    raise ValueError(f"{text!r} is not a user such as 1000, app or 1000:1000")


def port(text: str) -> str:
    """Parses a port or a range of ports, with an optional /tcp or /udp."""
    match = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?(/tcp|/udp)?", text.strip().lower(), re.ASCII)
    if match and 0 < int(match[1]) <= int(match[2] or match[1]) < 65536:
        return match[0]
    raise ValueError(f"{text!r} is not a port such as 8000 or 8125/udp")


def label_name(text: str) -> str:
    """Returns the name of an image label, unless it is invalid or reserved for imagesmith."""
    if text.startswith("imagesmith."):
        raise ValueError("labels that start with 'imagesmith.' are imagesmith's own")
    if re.fullmatch(r"\w[\w./-]*", text, re.ASCII):
        return text
    raise ValueError(f"{text!r} is not a label such as com.example.team")


def template(text: str) -> str:
    """Returns text with placeholders such as {cuda}, after checking that each is known."""
    for name in PLACEHOLDER.findall(variable_value(text)):
        if name not in PLACEHOLDERS:
            hint = suggest(name, PLACEHOLDERS).rstrip(".")
            raise ValueError(f"there is no placeholder {{{name}}}. {hint}")
    return text


def base(text: str) -> str:
    """Returns the name of a base image, which may have placeholders such as {cuda}."""
    image(PLACEHOLDER.sub("0", text))
    return template(text)


def apt_package(text: str) -> str:
    """Returns `text` if it is a Debian package, with an optional =VERSION."""
    if re.fullmatch(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](=[\w.+:~-]+)?", text, re.ASCII):
        return text
    raise ValueError(f"{text!r} is not a Debian package such as git or git=1:2.39.5-0")


def variable_name(text: str) -> str:
    """Returns `text` if it is a valid name for an environment variable."""
    if re.fullmatch(r"[A-Za-z_]\w*", text, re.ASCII):
        return text
    raise ValueError(f"{text!r} is not a variable name; use letters, digits and '_'")


def variable_value(text: str) -> str:
    """Returns a variable's value, unless it has a character that a Dockerfile cannot hold."""
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", text):
        raise ValueError("a Dockerfile cannot hold a line break or control character in a variable")
    return text


def waiver(text: str) -> str:
    """Parses an entry under `waive`: the id of a known bug, package:NAME, jit:NAME or file:PATH."""
    kind, colon, package = (part.strip() for part in text.partition(":"))
    prefix = kind.lower() + colon
    if prefix in (PACKAGE_WAIVER, JIT_WAIVER):
        if re.fullmatch(r"[\w./+@-]{1,200}", package):
            return prefix + package
        raise ValueError(f"'{text}' names no package; write it as {prefix}legacy-ops")
    if prefix == FILE_WAIVER:
        if package:
            return FILE_WAIVER + posixpath.normpath(package)
        raise ValueError(f"'{text}' names no file; write it as file:tests/key.pem")
    if text == START_WAIVER or text in bug_ids():
        return text
    hint = suggest(text, bug_ids()).rstrip(".")
    raise ValueError(f"'{text}' is neither a known bug nor package:NAME or jit:NAME. {hint}")


def command_line(text: str) -> list[str]:
    """Splits a workload's line into words. No shell runs them, so its operators are refused."""
    words = shlex.split(text)
    unquoted = re.sub(r"""\\.|'[^']*'|"(\\.|[^"\\])*\"""", "", text)
    if operator := re.search(r"[;&|<>]+", unquoted):
        raise ValueError(f"`{operator[0]}` needs a shell; write sh -c '...', or quote it")
    if not words:
        raise ValueError("it is empty")
    return words
