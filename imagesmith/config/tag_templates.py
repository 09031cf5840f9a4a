"""Checks the team's own tags as they are typed, in `tags`, --tag, --push and --to."""

import re
from collections.abc import Sequence

from imagesmith._util.text import suggest
from imagesmith.model.errors import InputError
from imagesmith.model.own_tags import TAG_PLACEHOLDER, TAG_PLACEHOLDERS
from imagesmith.oci.reference import Reference


def tag_template(text: str) -> str:
    """Returns TAG or NAME:TAG, which may have placeholders in TAG. Raises ValueError if it is bad.

    As in Docker, a name with a slash and no tag gets `latest`.
    """
    text = text.strip()
    if "/" in text.rpartition(":")[2]:
        text += ":latest"
    name, colon, tag = text.rpartition(":")
    if colon and not _is_repository(name):
        raise ValueError("expected TAG, or NAME:TAG with a lower-case name and no password")
    for placeholder in TAG_PLACEHOLDER.findall(tag):
        if placeholder not in TAG_PLACEHOLDERS:
            hint = suggest(placeholder, TAG_PLACEHOLDERS).rstrip(".")
            raise ValueError(f"there is no placeholder {{{placeholder}}}. {hint}")
    if not re.fullmatch(r"\w[\w.-]{0,127}", TAG_PLACEHOLDER.sub("0", tag), re.ASCII):
        raise ValueError(
            f"{tag!r} is not a tag; use up to 128 letters, digits, '.', '_' and '-', "
            "and placeholders such as {version}"
        )
    return text


def split_destination(flag: str, text: str) -> tuple[Reference, list[str]]:
    """Parses REPOSITORY or REPOSITORY:TAG. Returns the repository, and a list with any tag."""
    repository, colon, tag = text.rpartition(":")
    if not colon or "/" in tag or "/" not in repository or "@" in text:
        return Reference.of_repository(flag, text), []
    return Reference.of_repository(flag, repository), [tag]


def without_repository(templates: Sequence[str], flag: str, repository: Reference) -> list[str]:
    """Returns each template without its NAME, which has to be the repository that `flag` names."""
    tags = []
    for template in templates:
        name, _, tag = template.rpartition(":")
        if name and Reference.parse(name).name != repository.name:
            raise InputError(
                f"The tag {template} is for another repository than {flag} {repository.name}.",
                f"Give only the tag, as in --tag {tag}.",
                "bad-tag",
            )
        tags.append(tag)
    return tags


def _is_repository(name: str) -> bool:
    """Returns True if the text is an image's name with no tag or digest."""
    try:
        reference = Reference.parse(name)
    except InputError:
        return False
    return reference.tag is None and not reference.is_pinned
