"""Recognises the files that hold a private key or a login, mostly by their content."""

import base64
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import re2

_LARGEST = 10_000_000  # a larger file is data
_HEAD = 4096

_KEY_HEADER = rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----"
_TOKEN_PREFIX = (
    rb"(?:hf_|gh[pousr]_|github_pat_|glpat-|pypi-AgE|sk-(?:ant-|proj-)?|xox[abp]-|nvapi-)"
)
# Code that only names a key's header has no long run of base64 after it.
_PRIVATE_KEY = re2.compile(
    rb'(?:\A\s*|"private_key": *")' + _KEY_HEADER + rb"|" + _KEY_HEADER + rb"(?s:.{0,200}?)"
    rb"[A-Za-z0-9+/]{40}|\APuTTY-User-Key-File-|AGE-SECRET-KEY-1[A-Z0-9]{50}"
)
_ENCODED_PEM = re2.compile(rb"LS0tLS1CRUdJTi[A-Za-z0-9+/]{50}")  # as Kubernetes stores a key
_SERVICE_TOKEN = re2.compile(rb"\b" + _TOKEN_PREFIX + rb"([A-Za-z0-9_-]{20,})")
_ANY_SIGN = re2.compile(rb"PRIVATE KEY|User-Key-|SECRET-KEY-|LS0tLS1CRUdJTi|\b" + _TOKEN_PREFIX)
# PKCS 1, 8 and 12 and SEC 1 are each a DER sequence that starts with a small version number.
_DER_KEY = re.compile(rb"\x30(\x82..|\x81.|[\x00-\x7f])\x02\x01[\x00\x01\x03]", re.DOTALL)
_JAVA_KEY_STORE = re.compile(rb"\xfe\xed\xfe\xed.{8}\0\0\0\x01", re.DOTALL)

# The places where tools keep a login and nothing else.
_LOGIN_FILE = re.compile(
    r"/([._]netrc|\.pgpass|\.git-credentials|\.vault-token|\.htpasswd|kaggle\.json"
    r"|\.aws/credentials|\.?huggingface/(token|stored_tokens)|gcloud/\w*(credentials|tokens)\.db)$"
)
_SECRET_WORD = (
    r"(?:password|passwd|secret|token|(?:api|access|secret|private|account)[_-]?key|key-data"
    r"|auth|authorization)"
)
# In a file with such a name, a value need not look random to count.
_FILE_OF_SECRETS = re.compile(
    r"/(\.env[^/]*|[^/]*\.env|\.pypirc|\.npmrc|\.my\.cnf|\.s3cfg|\.boto|\.dockercfg|rclone\.conf"
    r"|\.?(secrets?|credentials)(\.(cfg|conf|ini|json|sh|toml|txt|ya?ml))?"
    r"|\.docker/config\.json|\.kube/config|kubeconfig)$"
)
_MODULES_OF_SECRETS = ("secret.py", "secrets.py", "credentials.py")
_SECRET_CONSTANT = re.compile(rf"""(?im)^\w*{_SECRET_WORD} *= *["'][^"'\s<$]+["']""")
_TEMPLATE = re.compile(r"[._-](example|sample|template|dist)\b")
_NAMED_FOR_A_SECRET = re.compile(rf"(?i)(.*[._-])?{_SECRET_WORD}(\.txt)?")
_SETTINGS_SUFFIXES = (
    *("", ".cfg", ".cnf", ".conf", ".env", ".in", ".ini", ".json", ".local", ".lock"),
    *(".properties", ".sh", ".tfstate", ".tfvars", ".toml", ".txt", ".yaml", ".yml"),
)
_SETTING = re2.compile(
    rf"""(?i)([\w.-]*{_SECRET_WORD})["']?[ \t]*[=:][ \t]*["']?(?:basic |bearer )?([^\s"',\]}}]+)"""
)
_ADDRESS_LOGIN = re2.compile(r"(\w+)://([^/\s:@\"']*):?([^/\s@\"']*)@")
_PLACEHOLDER = re.compile(
    r"(?i)[$<{%*]|xxx|\.\.\.|your|change.?me|example|^(none|null|true|false|pass(word)?|token)$"
)

_PACKAGE_LIST = re.compile(
    r"/((requirements|constraints)[^/]*(/[^/]+)?\.(txt|in)|[^/]*requirements\.(txt|in)|Pipfile"
    r"|(pyproject|uv|pixi|pylock[^/]*)\.toml|(uv|poetry|pdm|pixi|Pipfile|requirements[^/]*)\.lock|(environment|conda)[^/]*\.ya?ml"
    r"|pip\.(conf|ini)|\.condarc)$"
)
_ADDRESS = re.compile(r"https?://[^\s\"'\],]+")
# A comment, or a line such as `Homepage = "https://…"`, names no index.
_BEFORE_A_LINK = re.compile(r"""(.*\s)?#|(?!.*(url|index|registry|links)\b)[\w "'-]+= *["']$""")
_NAME_OF_AN_ID = re.compile(r"(?!.*(access|refresh|api|auth).?token)[a-z_]*token")
_PUBLIC_HOSTS = ("pypi.org", "pythonhosted.org", "pytorch.org", "github.com")


def holds_secret(path: Path) -> bool:
    """Returns whether a regular file holds a private key, a token or a password."""
    status = path.stat()
    if not 0 < status.st_size <= _LARGEST:
        return False
    return _holds_secret(path, status.st_size, status.st_ctime_ns)


def has_secret(words: Sequence[str]) -> bool:
    """Returns whether a command, or a `NAME=VALUE`, spells out a token, a key or a password."""
    text = re.sub(r"(--[\w-]+) ", r"\1=", " ".join(words))
    data = text.encode(errors="replace")
    if _has_private_key(data) or _has_service_token(data):
        return True
    return _has_login(data.decode(), is_any_value_secret=False, is_json=False)


def may_hold_index_token(path: Path, is_package_list: bool = False) -> bool:
    """Returns whether a list of packages has an address of which any part could be a token.

    Private indexes put tokens in the path or the query, where nothing marks them as such.
    """
    if not (is_package_list or _PACKAGE_LIST.search(str(path))):
        return False
    for line in path.read_text(errors="replace").splitlines():
        for address in _ADDRESS.finditer(line):
            is_only_a_link = bool(_BEFORE_A_LINK.match(line, endpos=address.start()))
            if _may_hold_token(address[0], is_only_a_link):
                return True
    return False


def _may_hold_token(address: str, is_only_a_link: bool) -> bool:
    authority, _, path = address.partition("://")[2].partition("/")
    login, _, host = authority.rpartition("@")
    if login and "${" not in login:
        return True
    if is_only_a_link or "${" in address:
        return False
    if "?" in path:
        return True
    return path.strip("/") not in ("", "simple") and not host.endswith(_PUBLIC_HOSTS)


@lru_cache(maxsize=1 << 18)
def _holds_secret(path: Path, size: int, changed_ns: int) -> bool:
    """Reads the file. The result is cached, since every image of a build asks again."""
    if _LOGIN_FILE.search(str(path)):
        return True
    with path.open("rb") as file:
        head = file.read(_HEAD)
        if _is_binary_key(head, size):
            return True
        if b"\0" in head:
            return False
        data = head + file.read()
    if _ANY_SIGN.search(data) and (_has_private_key(data) or _has_service_token(data)):
        return True
    if path.name in _MODULES_OF_SECRETS:
        return bool(_SECRET_CONSTANT.search(data.decode(errors="replace")))
    is_file_of_secrets = bool(_FILE_OF_SECRETS.search(str(path)))
    if not is_file_of_secrets and path.suffix not in _SETTINGS_SUFFIXES:
        return False
    text = data.decode(errors="replace")
    if _NAMED_FOR_A_SECRET.fullmatch(path.name) and len(text.split()) == 1:
        return True
    is_any_value_secret = is_file_of_secrets and not _TEMPLATE.search(path.name)
    return _has_login(text, is_any_value_secret, is_json=path.suffix == ".json")


def _is_binary_key(head: bytes, size: int) -> bool:
    sequence = _DER_KEY.match(head)
    if sequence:
        stated_length = int.from_bytes(sequence[1][1:] or sequence[1])
        return stated_length == size - sequence.end(1)
    return bool(_JAVA_KEY_STORE.match(head))


def _has_private_key(data: bytes) -> bool:
    if _PRIVATE_KEY.search(data):
        return True
    return any(b"PRIVATE KEY" in base64.b64decode(start) for start in _ENCODED_PEM.findall(data))


def _has_service_token(data: bytes) -> bool:
    """Returns whether the text has a token that a well-known service marks with its prefix."""
    return any(_has_mixed_case(body.decode()) for body in _SERVICE_TOKEN.findall(data))


def _has_mixed_case(word: str) -> bool:
    """Tells a random token from a long name, in which few letters are capitals, or all are."""
    letters = [letter for letter in word if letter.isalpha()]
    capitals = sum(map(str.isupper, letters))
    return 0.22 * len(letters) < capitals < 0.8 * len(letters)


def _has_login(text: str, is_any_value_secret: bool, is_json: bool) -> bool:
    """Returns whether a file of settings gives a password or a token, and not just its place."""
    for name, value in _SETTING.findall(text):
        if _PLACEHOLDER.search(value):
            continue
        # Data sets and vocabularies have ids under such names.
        is_an_id = is_json and _NAME_OF_AN_ID.fullmatch(name)
        if is_any_value_secret or (_looks_random(value) and not is_an_id):
            return True
    for scheme, user, password in _ADDRESS_LOGIN.findall(text) if "@" in text else ():
        if _PLACEHOLDER.search(password or user):
            continue
        if password and (is_any_value_secret or scheme.startswith("http")):
            return True
        if _looks_random(password or user):
            return True
    return False


def _looks_random(value: str) -> bool:
    """Returns whether a value is a long run of letters and digits, unlike a word or a path."""
    for run in re.findall(r"[A-Za-z0-9]{12,}", value):
        switches = len(re.findall(r"\d[A-Za-z]|[A-Za-z]\d", run))
        if switches >= 3 or _has_mixed_case(run):
            return True
    return False
