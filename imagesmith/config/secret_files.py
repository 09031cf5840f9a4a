"""Recognises the files that hold a private key or a login, mostly by their content."""

import json
import re
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path, PurePosixPath

from imagesmith.config.secret_text import SECRET_WORD, Kind, text_has_secret

_LARGEST = 10_000_000  # a larger file is data
_HEAD = 4096
_LARGEST_MEMBER, _MOST_MEMBERS = 100_000, 1000  # to look at in an archive
_ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz")

# PKCS 1, 8 and 12 and SEC 1 are each a DER sequence that starts with a small version number.
_DER_KEY = re.compile(rb"\x30(\x82..|\x81.|[\x00-\x7f])\x02\x01[\x00\x01\x03]", re.DOTALL)
_JAVA_KEY_STORE = re.compile(rb"\xfe\xed\xfe\xed.{8}\x00\x00\x00\x01", re.DOTALL)

# The places where tools keep a login and nothing else.
_LOGIN_FILE = re.compile(
    r"/([._]netrc|\.pgpass|\.git-credentials|\.vault-token|\.(ht)?passwd[^/]*|kaggle\.json"
    r"|\.aws/credentials|\.?huggingface/(token|stored_tokens)|gcloud/\w*(credentials|tokens)\.db"
    r"|(token|credentials)\.(pickle|pkl))$"
)
_FILE_OF_SECRETS = re.compile(
    r"/(\.env[^/]*|[^/]*\.(env|tfvars)|\.pypirc|\.npmrc|\.my\.cnf|\.s3cfg|\.boto|\.dockercfg"
    r"|\.?(secrets?|credentials)(\.(cfg|conf|ini|json|sh|toml|txt|ya?ml))?"
    r"|rclone\.conf|\.docker/config\.json|\.kube/config|kubeconfig)$"
)
_MODULES_OF_SECRETS = ("secret.py", "secrets.py", "credentials.py")
_SECRET_CONSTANT = re.compile(rf"""(?im)^\w*{SECRET_WORD} *= *["'][^"'\s<$]+["']""")
_TEMPLATE = re.compile(r"[._-](example|sample|template|dist)\b")
_NAMED_FOR_A_SECRET = re.compile(rf"(?i)(.*[._-])?(api)?{SECRET_WORD}(\.txt)?")
_ONE_WORD = re.compile(r"\s*[\w+/=.!#-]{8,}\s*")
_SETTINGS_SUFFIXES = (
    *("", ".cfg", ".cnf", ".conf", ".config", ".in", ".ini", ".json", ".local", ".lock"),
    *(".properties", ".sh", ".tfstate", ".toml", ".txt", ".yaml", ".yml"),
)

_PACKAGE_LIST = re.compile(
    r"/((requirements|constraints)[^/]*(/[^/]+)?\.(txt|in)|[^/]*requirements\.(txt|in)|Pipfile"
    r"|(pyproject|uv|pixi|pylock[^/]*)\.toml"
    r"|(uv|poetry|pdm|pixi|Pipfile|requirements[^/]*)\.lock"
    r"|(environment|conda)[^/]*\.ya?ml"
    r"|pip\.(conf|ini)|\.condarc)$"
)
_ADDRESS = re.compile(r"https?://[^\s\"'\],]+")
# A comment, or a line such as `Homepage = "https://…"`, names no index.
_BEFORE_A_LINK = re.compile(r"""(.*\s)?#|(?!.*(url|index|registry|links)\b)[\w "'-]+= *["']$""")
_PUBLIC_HOSTS = ("pypi.org", "pythonhosted.org", "pytorch.org", "github.com")


def holds_secret(path: Path) -> bool:
    """Returns whether a regular file holds a private key, a token or a password."""
    status = path.stat()
    if not 0 < status.st_size <= _LARGEST:
        return False
    return _holds_secret(path, status.st_size, status.st_ctime_ns)


def secrets_in_archive(path: Path) -> list[bytes]:
    """Returns the content of each secret file in a zip or tar archive. Other files have none."""
    contents = []
    if path.name.endswith(_ARCHIVES):
        with suppress(tarfile.TarError, zipfile.BadZipFile, OSError, EOFError, RuntimeError):
            for name, data in islice(_small_members(path), _MOST_MEMBERS):
                if data and _is_secret(PurePosixPath("/", name), data):
                    contents.append(data)
    return contents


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
    """Returns whether an address has a login, or is an index's with a query or a private path."""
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
    """Reads and judges a file. The result is cached, since every image of a build asks again."""
    if secrets_in_archive(path):
        return True
    with path.open("rb") as file:
        data = file.read(_HEAD)
        if _as_text(data) is not None or _DER_KEY.match(data):
            data += file.read()
    return _is_secret(PurePosixPath(path), data)


def _small_members(path: Path) -> Iterator[tuple[str, bytes]]:
    """Yields the name and the content of each file of an archive that could be a key."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as zipped:
            for entry in zipped.infolist():
                if entry.file_size <= _LARGEST_MEMBER:
                    yield entry.filename, zipped.read(entry)
        return
    with tarfile.open(path) as archive:
        for member in archive:
            if member.isfile() and member.size <= _LARGEST_MEMBER:
                file = archive.extractfile(member)
                yield member.name, file.read() if file else b""


def _is_secret(path: PurePosixPath, data: bytes) -> bool:
    """Judges a file by its place and its content."""
    if _LOGIN_FILE.search(str(path)) or _is_binary_key(data):
        return True
    text = _as_text(data)
    if text is None:
        return False
    if _NAMED_FOR_A_SECRET.fullmatch(path.name) and _ONE_WORD.fullmatch(text):
        return True
    if path.name in _MODULES_OF_SECRETS and _SECRET_CONSTANT.search(text):
        return True
    return text_has_secret(text, _kind_of(path))


def _as_text(data: bytes) -> str | None:
    """Decodes a file's content. Returns None if it is binary."""
    text = data.decode(json.detect_encoding(data), "replace")
    return None if "\0" in text[:_HEAD] else text


def _kind_of(path: PurePosixPath) -> Kind:
    """Tells from a file's name how likely its values are to be secrets."""
    if _FILE_OF_SECRETS.search(str(path)) and not _TEMPLATE.search(path.name):
        return "secrets"
    return "settings" if path.suffix in _SETTINGS_SUFFIXES else "code"


def _is_binary_key(data: bytes) -> bool:
    """Returns whether the bytes are a private key in DER form, or a Java store with such a key."""
    sequence = _DER_KEY.match(data)
    if sequence:
        stated_length = int.from_bytes(sequence[1][1:] or sequence[1])
        return stated_length == len(data) - sequence.end(1)
    return bool(_JAVA_KEY_STORE.match(data))
