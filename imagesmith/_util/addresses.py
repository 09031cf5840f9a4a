"""Addresses as users write them, which may hold credentials. All output is masked here."""

import re
from urllib.parse import unquote

_HIDDEN = "****"
_USERINFO = re.compile(r"(?<=://)[^/\s]+@")
_QUERY = re.compile(r"(://[^\s?\"]+\?)[^\s#`'\")\\]+")
_PARTS = re.compile(r"://(?:([^/\s]+)@)?([^/\s?#]+)([^\s?#`'\")\\]*)(?:\?([^\s#]*))?")
# Any other part of a mirror's path may be a token.
_ORDINARY = re.compile(
    r"\+?simple|pypi|python|whl|t|cu\d+|cpu|nightly|conda(-forge)?|debian|ubuntu(-ports)?"
    r"|api|v\d|artifactory|repository|projects|groups|packages|root|-|\d{1,9}|"
)
_LIKE_A_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?![0-9a-f]{40}$)[\w=%-]{12,}")

_secrets: set[str] = set()  # masked wherever they stand
_in_paths: dict[str, frozenset[str]] = {}  # by host: masked in its addresses


def keep_secret(address: str, is_mirror: bool) -> None:
    """Notes what is to be masked. A file's or a repository's path is mostly worth showing."""
    if not (found := _PARTS.search(address)):
        return
    login, host, path, query = (part or "" for part in found.groups())
    user, _, password = login.partition(":")
    words = [password] if len(password) > 3 else []  # a shorter one would blank ordinary words
    words += [user] if len(user) > 11 and not password and "ssh://" not in address else []
    values = [pair.rpartition("=")[2] for pair in query.split("&")]
    words += [value for value in values if len(value) > 7]
    parts = [part for part in path.split("/") if not _ORDINARY.fullmatch(part)]
    tokens = [part for part in parts if _LIKE_A_TOKEN.fullmatch(part)]
    words += [*tokens, *re.findall(r"/t/([^/]{4,})", path)]
    _secrets.update(words, map(unquote, words))
    _in_paths[host] = _in_paths.get(host, frozenset()) | set(parts if is_mirror else tokens)


def masked(text: str) -> str:
    """Hides the login and the query of each address in a text, and every secret that is known."""
    if "://" in text:
        text = _QUERY.sub(rf"\1{_HIDDEN}", _USERINFO.sub(f"{_HIDDEN}@", text))
        text = _PARTS.sub(_without_tokens, text)
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, _HIDDEN)
    return text


def _without_tokens(found: re.Match[str]) -> str:
    hidden = _in_paths.get(found[2], ())
    path = "/".join(
        _HIDDEN if part.rstrip(".,:") in hidden else part for part in found[3].split("/")
    )
    return (
        found.string[found.start() : found.start(3)]
        + path
        + found.string[found.end(3) : found.end()]
    )


def without_login(address: str) -> str:
    return _USERINFO.sub("", address, count=1)


def has_login(text: str) -> bool:
    """Whether a text has an address with a password or a token. A variable is neither."""
    logins = re.findall(r"https?://([^/\s]+)@", text)
    return any("${" not in login for login in logins)
