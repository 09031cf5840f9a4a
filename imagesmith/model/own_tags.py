"""The tags that a team gives its own images, and the placeholders in them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from imagesmith.model.contents import Contents
from imagesmith.model.errors import InputError
from imagesmith.model.labels import REVISION_LABEL, VERSION_LABEL
from imagesmith.model.source import DIRTY

_AXES = ("arch", "cuda", "cudnn", "python", "framework", "framework_version")
TAG_PLACEHOLDERS = ("version", "git_sha", *_AXES)
TAG_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_FULL_VERSION = re.compile(r"(^|[-_])v?\d+\.\d+\.\d+")
# The forms of imagesmith's immutable, certified and temporary tags, and of those with signatures.
_RESERVED = re.compile(
    r".*-sm\d+-([0-9a-f]{12}|certified.*)|(uploaded|cold)-[0-9a-f]{12}|sha256-[0-9a-f]{64}.*"
)
_LONGEST_TAG = 128
_REMEDIES = {
    "version": "Give the project a version, or a git tag such as v1.0.0, and build it. "
    "In a shallow clone, run `git fetch --unshallow --tags` first.",
    "git_sha": "Build it from a git checkout that has a commit, on a host with git.",
}


@dataclass(frozen=True)
class OwnTag:
    """One of the team's tags for an image, with its placeholders filled in."""

    tag: str
    moves: bool  # False for a release's tag, which stays with the first image that gets it
    repository: str = ""  # if the user wrote NAME:TAG


def names_the_source(template: str) -> bool:
    """Returns True if a tag has a placeholder for the project's version or commit."""
    return "{version}" in template or "{git_sha}" in template


def tag_values(
    labels: Mapping[str, str], contents: Contents, archs: Sequence[int]
) -> dict[str, str]:
    """Returns what each placeholder stands for in an image's tags, or '' where it has no value."""
    revision = labels.get(REVISION_LABEL, "")
    git_sha = revision[:7]
    if revision.endswith(DIRTY):
        git_sha += DIRTY
    return {
        "version": labels.get(VERSION_LABEL, ""),
        "git_sha": git_sha,
        "arch": "-".join(map(str, archs)),
        "cuda": contents.cuda,
        "cudnn": contents.cudnn or "",
        "python": contents.python,
        "framework": contents.framework,
        "framework_version": contents.framework_version,
    }


def _fill_tag(template: str, values: Mapping[str, str], image: str) -> OwnTag:
    """Fills in the placeholders of TAG or NAME:TAG. `image` is the image's name, for errors.

    A character of a value that no tag can hold, such as the `+` of a version, becomes a dash.
    """
    repository, _, tag_template = template.rpartition(":")
    placeholders = TAG_PLACEHOLDER.findall(tag_template)
    for name in placeholders:
        if not values[name]:
            message = f"The tag {template} needs {{{name}}}, and {image} has no value for that."
            raise InputError(message, _REMEDIES.get(name, "Take it out of the tag."), "bad-tag")
    filled = TAG_PLACEHOLDER.sub(lambda match: values[match[1]], tag_template)
    tag = re.sub(r"[^\w.-]", "-", filled, flags=re.ASCII).lstrip(".-")
    if not 0 < len(tag) <= _LONGEST_TAG:
        message = f"The tag {tag} has {len(tag)} characters, and a tag has 1 to {_LONGEST_TAG}."
        raise InputError(message, "Use another tag.", "bad-tag")
    if _RESERVED.fullmatch(tag):
        message = f"The tag {tag} has a form that imagesmith keeps for its own tags."
        raise InputError(message, "Use another tag.", "bad-tag")
    claimed_arch = re.search(r"-sm(\d+)$", tag)
    if claimed_arch and claimed_arch[1] not in values["arch"].split("-"):
        message = f"The tag {tag} names an arch that {image} is not for."
        raise InputError(message, "Write {arch} in place of the number.", "bad-tag")

    if "git_sha" in placeholders:
        is_release = not values["git_sha"].endswith(DIRTY)
    else:
        is_release = "version" in placeholders or bool(_FULL_VERSION.search(tag_template))
    return OwnTag(tag, not is_release, repository)


def fill_tags(
    templates: Sequence[str], values_by_image: Mapping[str, Mapping[str, str]]
) -> dict[str, list[OwnTag]]:
    """Returns the tags of each image, by the image's name. Refuses a tag that two would share."""
    tags_by_image = {}
    owners: dict[str, str] = {}
    for image, values in values_by_image.items():
        tags = [_fill_tag(template, values, image) for template in templates]
        tags_by_image[image] = list(dict.fromkeys(tags))
        for own in tags:
            name = f"{own.repository}:{own.tag}".lstrip(":")
            owner = owners.setdefault(name, image)
            if owner != image:
                raise InputError(
                    f"Two images would share the tag {name}: {owner} and {image}.",
                    _remedy_for_sharing(values_by_image[owner], values),
                    "shared-tag",
                )
    return tags_by_image


def _remedy_for_sharing(first: Mapping[str, str], second: Mapping[str, str]) -> str:
    """Returns advice that names a placeholder in which two images differ, if there is one."""
    for name in (*_AXES, "version", "git_sha"):
        if first[name] and second[name] and first[name] != second[name]:
            return f"Add {{{name}}} to the tag, or choose one image with --only."
    return "Choose one image with --only, and give each a tag of its own."
