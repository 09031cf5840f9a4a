"""Writes YAML for Kubernetes and its tools."""

import re
from typing import Any

import yaml

# Go's YAML readers take these for a number or a truth value, and PyYAML would not quote them all.
_LIKE_ANOTHER_TYPE = re.compile(r"[-+.]?\d.*|[yYnN]")


class _Dumper(yaml.SafeDumper):
    """Writes YAML that is easy to read: with no anchors, and with long texts as blocks."""

    def ignore_aliases(self, data: Any) -> bool:
        """Makes PyYAML write a repeated value again, and not refer to it by an alias."""
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Represents a string so that every reader of YAML takes it for a string."""
        style = None
        if "\n" in text:
            style = "|"
        elif _LIKE_ANOTHER_TYPE.fullmatch(text):
            style = "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(document: object, comment: str) -> str:
    """Returns the document as YAML, with its keys in their own order, below a comment."""
    header = "".join(f"# {line}\n" for line in comment.splitlines())
    return header + yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=200)
