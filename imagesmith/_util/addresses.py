"""Addresses as users write them in their files, which may hold credentials."""

import re

_USERINFO = re.compile(r"(?<=://)[^/\s]+@")
_QUERY = re.compile(r"(://[^\s?]+\?)[^\s#`'\")]+")


def masked(text: str) -> str:
    """Hides the login and the query of each address in a text."""
    return _QUERY.sub(r"\1****", _USERINFO.sub("****@", text))


def without_login(address: str) -> str:
    return _USERINFO.sub("", address, count=1)


def has_login(text: str) -> bool:
    """Whether a text has an address with a password or a token. A variable is neither."""
    logins = re.findall(r"https?://([^/\s]+)@", text)
    return any("${" not in login for login in logins)
