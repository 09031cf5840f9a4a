"""Lets `--locked` build a lock in which an environment.yml's packages are pinned from PyPI.

Release 0.1.0 wrote such locks. What it asked PyPI and apt for is read back from the lock itself.
"""

from collections.abc import Sequence
from dataclasses import replace

from imagesmith.config.extras import Extras
from imagesmith.config.matrix import Matrix
from imagesmith.config.packages import Packages, name_in
from imagesmith.frameworks.registry import recipes
from imagesmith.model.packages import package_name
from imagesmith.resolve.asked import noted
from imagesmith.resolve.lockfile import Lock, Stack
from imagesmith.resolve.lookup import digest_of_extras

_NOTICE = (
    "The lock takes the conda packages from PyPI, and is built as it is. "
    "Run `imagesmith lock` to take them from conda."
)
_NO_APT = "It pins no apt package, so list a program such as ffmpeg under `apt`."


def without_conda(extras: Extras, matrix: Matrix, lock: Lock) -> Extras | None:
    """Returns the files as such a lock has them, or None if the lock is not from these files.

    The lock's hashes of what was asked cannot be made again, so they are renewed in memory.
    """
    files = extras.packages
    stacks = [stack for name, stack in lock.stacks.items() if "+" not in name and stack.is_chosen]
    is_environment_file = not any(request.listed or request.pixi for request in files.conda)
    if not (stacks and lock.choices and is_environment_file):
        return None
    stack = max(stacks, key=lambda stack: len(_users_lines(stack, lock)))
    lines = _users_lines(stack, lock)
    in_files = {noted(text): text for text in files.requirements}
    if not in_files.keys() <= set(lines) or _has_other_versions(files, stack, lines):
        return None

    # A package that a file gives by address alone gets its line again, from the lock's choice.
    unnamed = {name for choice in lock.choices.values() for name in choice.needs.names}
    requirements = [in_files.get(line, line) for line in lines if name_in(line) not in unnamed]
    needs = next(iter(lock.choices.values())).needs
    as_locked = Packages(
        torch_build=needs.torch_build,
        apt=_added_debs(lock, matrix, needs.apt),
        notices=(_NOTICE if lock.apt else f"{_NOTICE} {_NO_APT}",),
    )
    files = replace(files, conda=(), requirements=tuple(requirements)) + as_locked
    extras = replace(extras, packages=files)
    for key, choice in lock.choices.items():
        frameworks = [name for name, _ in choice.needs.releases] if matrix.frameworks else []
        for_image = extras.for_image(frameworks, bool(frameworks))[0]
        lock.choices[key] = choice.model_copy(update={"asked": digest_of_extras(for_image)})
    return extras


def _users_lines(stack: Stack, lock: Lock) -> list[str]:
    """Returns the requirements of a stack that were the user's. imagesmith's own end with pip."""
    if "pip" in stack.requirements:
        return stack.requirements[stack.requirements.index("pip") + 1 :]
    named = {chosen.name for choice in lock.choices.values() for chosen in choice.needs.chosen}
    return [line for line in stack.requirements if name_in(line) in named]


def _has_other_versions(files: Packages, stack: Stack, lines: Sequence[str]) -> bool:
    """Returns True if a conda spec excludes the locked release of the package of the same name."""
    from rattler import MatchSpec, Version, VersionSpec  # slow to import

    named = set(map(name_in, lines))
    versions = {p.name: p.version.partition("+")[0] for p in stack.packages if p.name in named}
    for request in files.conda:
        for spec in request.specs:
            locked, allowed = versions.get(package_name(spec.name)), MatchSpec(spec.text).version
            if locked and allowed and not VersionSpec(allowed).matches(Version(locked)):
                return True
    return False


def _added_debs(lock: Lock, matrix: Matrix, for_sources: Sequence[str]) -> tuple[str, ...]:
    """Returns the apt packages that stood in for conda's, from the keys of the lock's apt steps."""
    known = {"ca-certificates", "g++", *matrix.apt, *for_sources}
    for recipe in recipes().values():
        known.update(recipe.optional_debs)
    for entry in lock.system_libraries.values():
        known.update(entry.packages)
    names: list[str] = []
    for key in lock.apt:
        names += [name for name in key.partition(": ")[2].split() if name not in known]
    return tuple(dict.fromkeys(names))
