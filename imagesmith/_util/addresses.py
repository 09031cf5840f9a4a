"""Hides the credentials in addresses. All output is masked here."""

import re
from urllib.parse import unquote

_HIDDEN = "****"
_USERINFO = re.compile(r"(?<=://)[^/\s]+@")
_QUERY = re.compile(r"(://[^\s?\"]+\?)[^\s#`'\")\\]+")
_PARTS = re.compile(r"://(?:([^/\s]+)@)?([^/\s?#]+)([^\s?#`'\")\\]*)(?:\?([^\s#]*))?")
# The usual parts of a mirror's path. Any other part may be a token.
_ORDINARY = re.compile(
    r"\+?simple|pypi|python|whl|t|cu\d+|cpu|nightly|conda(-forge)?|debian|ubuntu(-ports)?"
    r"|api|v\d|artifactory|repository|projects|groups|packages|root|-|\d{1,9}|"
)
_LIKE_A_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?![0-9a-f]{40}$)[\w=%-]{12,}")

_secrets: set[str] = set()  # masked wherever they stand
_in_paths: dict[str, frozenset[str]] = {}  # by host: masked in its addresses


def keep_secret(address: str, is_mirror: bool) -> None:
    """Remembers the password and the tokens in an address, so that `masked` hides them.

    For a mirror, every unusual part of the path is hidden. For a file or a repository, the path
    is mostly worth showing, so only the parts that look like tokens are hidden.
    """
    match = _PARTS.search(address)
    if not match:
        return
    login, host, path, query = match.groups(default="")
    user, _, password = login.partition(":")
    secrets = []
    if len(password) > 3:  # a shorter password would blank ordinary words
        secrets.append(password)
    if len(user) > 11 and not password and "ssh://" not in address:
        secrets.append(user)
    for pair in query.split("&"):
        value = pair.rpartition("=")[2]
        if len(value) > 7:
            secrets.append(value)
    unusual_parts = {part for part in path.split("/") if not _ORDINARY.fullmatch(part)}
    tokens = set(filter(_LIKE_A_TOKEN.fullmatch, unusual_parts))
    secrets += tokens
    secrets += re.findall(r"/t/([^/]{4,})", path)  # conda's tokens
    _secrets.update(secrets, map(unquote, secrets))
    hidden_parts = unusual_parts if is_mirror else tokens
    _in_paths[host] = _in_paths.get(host, frozenset()) | hidden_parts


def masked(text: str) -> str:
    """Hides the login and the query of each address in a text, and every secret that is known."""
    if "://" in text:
        text = _USERINFO.sub(f"{_HIDDEN}@", text)
        text = _QUERY.sub(rf"\1{_HIDDEN}", text)
        text = _PARTS.sub(_with_masked_path, text)
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, _HIDDEN)
    return text


def _with_masked_path(address: re.Match[str]) -> str:
    """Returns a matched address, with the secret parts of its path replaced by stars."""
    hidden_parts = _in_paths.get(address[2], ())
    parts = address[3].split("/")
    for index, part in enumerate(parts):
        if part.rstrip(".,:") in hidden_parts:
            parts[index] = _HIDDEN
    before = address.string[address.start() : address.start(3)]
    after = address.string[address.end(3) : address.end()]
    return before + "/".join(parts) + after


def without_login(address: str) -> str:
    """Removes `USER:PASSWORD@` from an address."""
    return _USERINFO.sub("", address, count=1)
