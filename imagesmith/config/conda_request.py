"""What a conda or pixi file asks for, and the channels that it names."""

import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote

from imagesmith._util.addresses import keep_secret, without_login
from imagesmith.model.errors import InputError

# An image with a conda environment starts each of its commands through these words.
ACTIVATED = ("/bin/bash", "/opt/venv/etc/activated")
CONDA_FORGE = "conda-forge"
DEFAULTS = ("pkgs/main", "pkgs/r")  # what the name `defaults` stands for on Linux
UNNAMED = "address-"  # starts the label of a channel that a file gives by its address
_NAME = re.compile(r"\w[\w.-]*(/\w[\w.+-]*)*", re.ASCII)
# A channel at one of these addresses is known by its name, so that a mirror can stand in for it.
_PUBLIC = re.compile(
    r"https?://(?:conda\.anaconda\.org/(?!t/)|repo\.(?:anaconda\.com|continuum\.io)/(?=pkgs/)"
    r"|(?:\w+\.)?prefix\.dev/(?=conda-forge$))(.+)"
)
_SUBDIR = re.compile(r"/(noarch|linux-\w+)$")
_ARCHIVE = re.compile(r"(\w[\w.+-]*)-([\w.+!]+)-([\w.+]+)\.(?:conda|tar\.bz2)", re.ASCII)


@dataclass(frozen=True)
class Channel:
    """A conda channel. A lock holds only the label, which is a name or the hash of an address."""

    label: str
    address: str = field(default="", repr=False)  # empty for a channel that is known by name


@dataclass(frozen=True)
class Spec:
    """A package that a file asks for."""

    text: str  # a match spec, without its channel
    place: str = field(default="", repr=False, compare=False)
    channel: Channel | None = None  # the package comes only from this channel

    @property
    def name(self) -> str:
        """Returns the package's name, in lower case."""
        return re.split(r"[^\w.+-]", self.text)[0].lower()


@dataclass(frozen=True)
class ListedFile:
    """One package of another tool's lock, or of an explicit list."""

    channel: Channel
    subdir: str
    name: str
    digest: str = ""  # SHA-256 or MD5, in hex
    # These two are None if only the channel knows them.
    depends: tuple[str, ...] | None = field(default=None, repr=False)
    size: int | None = field(default=None, repr=False)


@dataclass(frozen=True)
class PixiRules:
    """The system that a pixi project is solved for. pixi assumes a GPU only if it is told to."""

    glibc: str = "2.28"
    cuda: str = ""
    strict_priority: bool = True


@dataclass(frozen=True)
class CondaRequest:
    """A conda environment. Its `repr` is hashed for the lock, and holds no address or path."""

    specs: tuple[Spec, ...] = ()
    channels: tuple[Channel, ...] = ()
    listed: tuple[ListedFile, ...] = ()  # if there are any, exactly these are installed
    constraints: tuple[str, ...] = ()
    pixi: PixiRules | None = None
    source: str = field(default="", repr=False)  # the file's name, for messages
    activation: tuple[str, ...] = field(default=(), repr=False)  # the project's own lines of shell

    @property
    def all_channels(self) -> list[Channel]:
        """Lists the channels by priority, with those that only single packages name last."""
        channels = list(self.channels)
        channels += [spec.channel for spec in self.specs if spec.channel]
        channels += [file.channel for file in self.listed]
        return list(dict.fromkeys(channels))


def joined(requests: Sequence[CondaRequest]) -> CondaRequest:
    """Returns one environment with all that several files ask for."""
    first = requests[0]
    for other in requests[1:]:
        if first.listed or other.listed or first.pixi or other.pixi:
            message = f"{first.source} and {other.source} cannot be installed as one environment."
            raise InputError(message, "Name only one of them.")
        channels = tuple(dict.fromkeys(first.channels + other.channels))
        first = replace(first, specs=first.specs + other.specs, channels=channels)
    return first


def channels_named(text: str, folder: Path) -> list[Channel]:
    """Returns the channels that a name, an address or a path from `folder` stands for."""
    typed = _SUBDIR.sub("", text.strip().rstrip("/"))
    if typed == "nodefaults":
        return []
    if typed == "defaults":
        return [Channel(name) for name in DEFAULTS]
    public = _PUBLIC.fullmatch(typed)
    name = public[1] if public else typed
    if _NAME.fullmatch(name):
        return [Channel(name)]

    address = os.path.expandvars(typed)
    if "$" in address:
        raise ValueError(f"the channel {typed} has a variable that is not set")
    if address.startswith((".", "/", "~")):
        address = (folder / Path(address).expanduser()).resolve().as_uri()
    elif not address.startswith(("http://", "https://", "file://")):
        raise ValueError(f"the channel '{typed}' is neither a name, a folder nor an http address")
    keep_secret(address, is_mirror=False)
    without_secrets = re.sub(r"/t/[^/]+", "", without_login(typed))
    digest = hashlib.sha256(without_secrets.encode()).hexdigest()
    return [Channel(UNNAMED + digest[:12], address)]


def read_spec(text: str, place: str, folder: Path) -> Spec:
    """Parses a line such as `conda-forge::numpy>=1.26`. Raises ValueError if it is no package."""
    from rattler import MatchSpec  # slow to import
    from rattler.exceptions import InvalidMatchSpecError

    channel_text, _, spec = text.partition(" #")[0].strip().rpartition("::")
    if "://" in spec:
        file = listed_file(spec, folder)
        return Spec(" ".join(archive_parts(file.name)), place, file.channel)
    in_brackets = re.search(r"""\bchannel=['"]?([^,\]'"]+)['"]?,?""", spec)
    if in_brackets:
        channel_text = in_brackets[1]
        spec = spec.replace(in_brackets[0], "").replace(",]", "]").removesuffix("[]")
    # conda reads `a==1=b` as it reads `a=1=b`, and `conda env export` has written both.
    spec = re.sub(r"^([\w.-]+)==?([\w.!+]+)=([\w.*+]+)$", r"\1 ==\2 \3", spec)
    try:
        MatchSpec(spec)
    except InvalidMatchSpecError as error:
        raise ValueError(f"'{text}' is not a conda package: {error}") from None
    channels = channels_named(channel_text, folder) if channel_text else []
    return Spec(spec, place, channels[0] if channels else None)


def listed_file(address: str, folder: Path) -> ListedFile:
    """Parses CHANNEL/SUBDIR/FILE, which may end in #HASH. Raises ValueError for anything else."""
    location, _, fragment = address.strip().partition("#")
    digest = fragment.removeprefix("sha256:").lower()
    parts = location.rsplit("/", 2)
    name = unquote(parts[-1])
    is_address = len(parts) == 3 and re.fullmatch(r"\w[\w-]*", parts[1], re.ASCII)
    if not (is_address and _ARCHIVE.fullmatch(name)):
        raise ValueError(f"'{address}' is not the address of a package in a conda channel")
    if not re.fullmatch(r"([0-9a-f]{32}){0,2}", digest):
        raise ValueError(f"the hash of {name} is neither MD5 nor SHA-256")
    return ListedFile(channels_named(parts[0], folder)[0], parts[1], name, digest)


def archive_parts(file_name: str) -> tuple[str, str, str]:
    """Splits the name of a package's file into the package's name, version and build."""
    stem = file_name.removesuffix(".conda").removesuffix(".tar.bz2")
    name, version, build = stem.rsplit("-", 2)
    return name, version, build
