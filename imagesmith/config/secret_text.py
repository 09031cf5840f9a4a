"""Recognises a private key, a token or a password in a text. Pure."""

import base64
import re
from collections.abc import Sequence
from typing import Literal

import re2

# In `code`, only a value in quotes or after NAME= is a literal. In a file of `secrets`, a value
# need not look random.
Kind = Literal["code", "settings", "secrets"]

SECRET_WORD = r"(?:pass(?:word|wd|phrase)?|secret|token|key(?:-data)?|auth|authorization)"

_KEY_HEADER = r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----"
_UNMISTAKABLE = (
    rf'(?:\A\s*|"private_key": *"){_KEY_HEADER}',
    rf"{_KEY_HEADER}(?s:.{{0,200}}?)[A-Za-z0-9+/]{{40}}",  # code may name just the header
    r"\APuTTY-User-Key-File-",
    r"AGE-SECRET-KEY-1[A-Z0-9]{50}",
    r'"kty"[^{}]*"d": *"[\w-]{40}|"d": *"[\w-]{40}[^{}]*"kty"',  # a JSON Web Key
    r"\bAKIA[A-Z2-7]{16}[,:\s\"']+[A-Za-z0-9+/]{40}",  # the id of an AWS key, with its secret
    r"(?ms:^kind: Secret$.*^(data|stringData):\s+[\w.-]+: *[\w\"'])",
)
_SERVICE_PREFIX = r"hf_|gh[pousr]_|github_pat_|glpat-|pypi-AgE|sk-(?:ant-|proj-)?|xox[abp]-|nvapi-"
# Between a name and its value: an assignment, or the next line of a Kubernetes variable.
_ASSIGNMENT = r"""["']?\]?(?:[ \t]*[=:]|\s+value:)[ \t]*"""
_VALUE = r"""(["']?)(?:basic |bearer )?([^\s"',\]}]+)"""
_PATTERNS = {
    "unmistakable": "|".join(_UNMISTAKABLE),
    "encoded key": r"LS0tLS1CRUdJTi[A-Za-z0-9+/]{50}",  # the start of a PEM file, in base64
    "service token": rf"\b(?:{_SERVICE_PREFIX})([A-Za-z0-9_-]{{20,}})",
    "setting": rf"(?i)([\w.-]*{SECRET_WORD}){_ASSIGNMENT}{_VALUE}",
    "login command": r"\blogin(?: +--?[\w-]+)* +([A-Za-z0-9_-]{20,})",
    "address login": r"""(\w+)://([^/\s:@"']*):?([^/\s@"']*)@""",
    # An index's path, a web hook's path, or the signature in a query.
    "address token": (
        r"(?i)(?:index[_-]url\W+https?://[^/\s]+|://[^/\s]+/(?:t|api/webhooks)|://hooks\.[^/\s]+)"
        r"""/([^\s"']+)"""
        r"|[?&]sig=([\w%]+)"
    ),
}
_FINDERS = {name: re2.compile(pattern.encode()) for name, pattern in _PATTERNS.items()}
_ANY_PATTERN = re2.compile("|".join(f"(?:{text})" for text in _PATTERNS.values()).encode())
_PLACEHOLDER = re.compile(
    r"(?i)^\W*$|^[$<{%*]|\$[{(]|xxx|\.\.\.|your|change.?me|example"
    r"|^(none|null|true|false|pass(word)?|token)$"
)
_PASSWORD_NAME = re.compile(r"(?i).*(password|passwd|passphrase|[_.-]pass)")
# Data sets, caches and vocabularies have ids under names such as `sample_token` and `key`.
_NAME_OF_AN_ID = re.compile(
    r"(?!(?i:.*(access|refresh|api|auth|secret|private|account|wandb).?(token|key)))"
    r"(.*[a-z].*(?i:token|key)|key|.*PUBLIC.*|.*GPG.*)"
)


def has_secret(words: Sequence[str]) -> bool:
    """Returns whether a command, or a `NAME=VALUE`, spells out a token, a key or a password."""
    text = re.sub(r"(--[\w-]+) (?!-)", r"\1=", " ".join(words))
    return text_has_secret(text, "settings") or text_has_secret(" ".join(words), "settings")


def without_secrets(words: Sequence[str]) -> list[str]:
    """Returns the words of a command or a log line, with stars for each that gives a secret."""
    kept = list(words)
    if not has_secret(words):
        return kept
    for index, word in enumerate(words):
        for first in range(index, max(index - 3, -1), -1):  # as in `Authorization: Bearer VALUE`
            if word and has_secret([*kept[first:index], word]):
                kept[index] = "****"
    return kept


def text_has_secret(text: str, kind: Kind) -> bool:
    """Returns whether a text gives a key, a token or a password, and does not just name one."""
    data = text.replace('\\"', '"').encode(errors="replace")  # a notebook escapes its quotes
    if not _ANY_PATTERN.search(data):  # one quick pass settles most files
        return False
    if _FINDERS["unmistakable"].search(data):
        return True
    if any(b"PRIVATE KEY" in base64.b64decode(start) for (start,) in _find("encoded key", data)):
        return True
    if any(_has_mixed_case(body) for (body,) in _find("service token", data)):
        return True
    for parts in (*_find("login command", data), *_find("address token", data)):
        if any(map(_looks_random, parts)):
            return True
    if any(_is_login(kind, *login) for login in _find("address login", data)):
        return True
    return any(_is_secret_setting(kind, *setting) for setting in _find("setting", data))


def _find(pattern_name: str, data: bytes) -> list[tuple[str, ...]]:
    """Returns the groups of each match of a pattern, or the whole match if it has no groups."""
    matches = []
    for match in _FINDERS[pattern_name].finditer(data):
        groups = match.groups(b"") or (match[0],)
        matches.append(tuple(group.decode(errors="replace") for group in groups))
    return matches


def _is_login(kind: Kind, scheme: str, user: str, password: str) -> bool:
    """Judges the login in an address. Examples in code and docs have plain words there."""
    if _PLACEHOLDER.search(password or user):
        return False
    if password and kind == "secrets":
        return True
    if password and kind == "settings" and scheme.startswith("http"):
        return True
    return _looks_random(password or user)


def _is_secret_setting(kind: Kind, name: str, quote: str, value: str) -> bool:
    """Judges a value whose name ends in a word such as `token`."""
    is_expression = kind == "code" and not quote and not (name.isupper() and value.isalnum())
    if is_expression or _PLACEHOLDER.search(value):
        return False
    if kind == "secrets":
        return True
    if _PASSWORD_NAME.fullmatch(name):
        return _looks_random(value) or _looks_like_a_password(value)
    if _NAME_OF_AN_ID.fullmatch(name):
        return False
    is_hex_id = name == "token" and re.fullmatch("[0-9a-f]{32}", value)
    return _looks_random(value) and not is_hex_id


def _looks_like_a_password(value: str) -> bool:
    """Returns whether a value has what rules for passwords demand: both cases, and a digit."""
    classes = ("[a-z]", "[A-Z]", "[0-9]")
    return len(value) >= 8 and all(re.search(characters, value) for characters in classes)


def _looks_random(value: str) -> bool:
    """Returns whether a value has a long run of letters and digits, unlike a word or a path."""
    for run in re.findall(r"[A-Za-z0-9]{16,}", value):
        switches = len(re.findall(r"\d[A-Za-z]|[A-Za-z]\d", run))
        if switches >= 3 or _has_mixed_case(run):
            return True
    return False


def _has_mixed_case(word: str) -> bool:
    """Tells a random token from a long name, in which few letters are capitals, or all are."""
    letters = [letter for letter in word if letter.isalpha()]
    capitals = sum(map(str.isupper, letters))
    return 0.25 * len(letters) < capitals < 0.8 * len(letters)
