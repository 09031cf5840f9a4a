"""One call of `uv pip compile`: its input files, its command line and its output."""

import hashlib
import json
import os
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from packaging.requirements import Requirement
from uv import find_uv_bin

from imagesmith._util import paths, scratch
from imagesmith._util.addresses import without_login
from imagesmith._util.index_settings import ExtraIndex
from imagesmith._util.network import TORCH_INDEX, Network
from imagesmith._util.processes import run_program
from imagesmith.config.packages import Index, name_in, without_address_hashes
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.model.versions import numbers
from imagesmith.resolve import owners, torch_index
from imagesmith.resolve.metadata import REFUSAL, Metadata, SourceNotReadError, guarded_python
from imagesmith.resolve.uv_errors import failure_of

if TYPE_CHECKING:
    from imagesmith.resolve.uv import Target

MADE_UP_HASH = "0" * 32  # how a hash starts that uv was given in place of a real one
_MANYLINUX_MINORS = (17, 28, *range(31, 41))  # the glibc versions that uv can target
_MOST_SOURCES = 60  # source archives whose metadata one resolution may look up

_Format = Literal["pylock.toml", "requirements.txt"]


class Output(NamedTuple):
    """What one call of uv gave."""

    text: str | None  # None if uv failed
    errors: str


@dataclass(frozen=True)
class UvRun:
    """The input for uv. Its Python refuses to run any package's code."""

    requirements: Sequence[str]
    constraints: Sequence[str]
    target: "Target"
    network: Network
    unnamed: str = ""  # an address that does not say which package it holds

    def packages(self) -> list[dict[str, Any]]:
        """Resolves, and returns the `packages` of the pylock.toml.

        Each time that uv wants to build a package to learn its needs, imagesmith finds those out
        itself, and calls uv again with them.
        """
        target, known = self.target, self.target.metadata.known
        for _ in range(_MOST_SOURCES):
            output = self.compile("pylock.toml")
            if output.text is not None:
                return list(tomllib.loads(output.text).get("packages", ()))
            metadata = self._metadata_that_uv_lacked(output.errors)
            if metadata is None or metadata in known:
                raise failure_of(
                    self.requirements,
                    output.errors,
                    target.wheelhouse,
                    target.torch_index,
                    self.network,
                )
            known.append(metadata)
        raise UnsatisfiableError(
            f"No fitting release was found among {_MOST_SOURCES} source archives; the last was "
            f"{known[-1].name} {known[-1].version}.",
            "Pin that package, or loosen what conflicts with it.",
            "unresolvable",
        )

    def names_from_other_indexes(self) -> set[str]:
        """Resolves again, and names the packages from an index that a build does not use."""
        network = self.network
        for_torch = _bare_url(f"{network.torch_index}/{self.target.torch_index}")
        usual = {_bare_url(url) for url in (network.index, *network.extra_indexes)}
        output = self.compile("requirements.txt", "--emit-index-annotation", "--no-annotate")
        pattern = r"^([\w.-]+)==(?:.*\\\n)*.*\n +# from (\S+)"
        origins = re.findall(pattern, output.text or "", re.MULTILINE)
        names = set()
        for name, url in origins:
            is_torch = name in self.target.torch_family and _bare_url(url) == for_torch
            if _bare_url(url) not in usual and not is_torch:
                names.add(name)
        return names

    def compile(self, form: _Format, *flags: str) -> Output:
        """Calls uv once, in a scratch folder that other users cannot read."""
        with scratch.scratch_dir() as folder:
            for name, text in self._input_files(form).items():
                # uv would report an address's own hash as the file's, without a look at the file.
                Path(folder, name).write_text(without_address_hashes(text), "utf-8")
            if wheelhouse := self.target.wheelhouse:
                Path(folder, "wheelhouse.html").write_text(_wheelhouse_page(wheelhouse), "utf-8")
            python = guarded_python(Path(folder, "python"))
            command = [*self._command(form), *flags, f"--python={python}", "--no-build-isolation"]
            process = run_program(command, Path(folder), self._environment())
            if process.returncode:
                return Output(None, process.stderr)
            text = Path(folder, form).read_text("utf-8")
            return Output(_with_absolute_paths(text, Path(folder)), process.stderr)

    def _metadata_that_uv_lacked(self, errors: str) -> Metadata | None:
        """Returns the metadata of the source that uv was refused to build, if that is the error."""
        refusal = REFUSAL.search(errors)
        if refusal is None:
            return None
        if not self.target.reads_new_sources:
            raise SourceNotReadError(f"{refusal[1]} was not read.", "Use a wheel.", "unresolvable")
        metadata = self.target.metadata.learn(Path(refusal[1]))
        on_index = re.search(r"build `([\w.-]+)==([^`]+)`", errors)
        if on_index:
            return replace(metadata, name=on_index[1], version=on_index[2])
        return metadata

    def _environment(self) -> dict[str, str]:
        """Returns uv's variables. Of the user's own UV_* settings, only those for HTTP are kept."""
        env = {"UV_NO_WRAP": "1", "UV_HTTP_RETRIES": str(self.target.retries)}
        for name, value in self.network.tool_env().items():
            if not name.startswith("UV_") or "HTTP" in name:
                env[name] = value
        if not self.target.wheelhouse:  # other users could read credentials on a command line
            env["UV_DEFAULT_INDEX"] = self.network.index
        return env

    def _input_files(self, form: _Format) -> dict[str, str]:
        """Returns the text of each file that uv reads, by name."""
        target = self.target
        overrides = [f"{name}; sys_platform == 'never'" for name in target.supplied]
        for override in target.files.overrides:
            if name_in(override) not in target.supplied:
                overrides.append(override)
        files = {
            "pyproject.toml": self._pyproject(),
            "uv.toml": self._settings(),
            "unnamed.txt": self.unnamed,
            "pins.txt": "\n".join(self.constraints),
            "overrides.txt": "\n".join(overrides),
        }
        if target.preferred:
            files[form] = _earlier_output(target.preferred, form)
        return files

    def _command(self, form: _Format) -> list[str]:
        """Returns uv's command line, without the Python to use."""
        target = self.target
        command = [find_uv_bin(), "pip", "compile", "pyproject.toml", "unnamed.txt"]
        command += ["--format", form, "--output-file", form]
        command += ["--python-version", target.python, "--quiet", "--color", "never"]
        if "--universal" not in target.flags:
            glibc_minor = numbers(target.glibc)[1]
            minor = max((m for m in _MANYLINUX_MINORS if m <= glibc_minor), default=17)
            command += ["--python-platform", f"{target.platform.machine}-manylinux_2_{minor}"]
        command += ["--cache-dir", str(paths.cache_dir() / "fetched/uv")]
        command += ["--system-certs", "--generate-hashes", "--config-file", "uv.toml"]
        command += ["--constraints", "pins.txt", "--overrides", "overrides.txt"]
        flags = [*target.files.uv_flags, *target.flags]
        if target.wheelhouse:
            command += ["--offline", "--find-links", "wheelhouse.html"]
            flags.append("--no-index")
        elif owners.looks_in_every_index(target.files, self.network):
            command += ["--index-strategy", target.files.index_strategy or "unsafe-first-match"]
        if not target.dependencies:
            command.append("--no-deps")
        if "--no-binary=:all:" in flags:  # that is meant for the user's packages, and not for ours
            own_names = set(map(name_in, (*target.files.requirements, *target.files.locked)))
            added_names = set(map(name_in, self.requirements)) - own_names - {*target.from_source}
            flags += [f"--only-binary={name}" for name in sorted(added_names)]
        command += dict.fromkeys(flags)  # uv refuses a flag that is given twice
        command += [f"--no-binary={name}" for name in target.from_source]
        return command

    def _pyproject(self) -> str:
        """Returns a pyproject.toml with the requirements, which ties packages to their indexes."""
        requirements = list(self.requirements)
        if self.target.wheelhouse:
            requirements = [_without_remote_address(text) for text in requirements]
        lines = ["[project]", 'name = "imagesmith-cell"', 'version = "0"']
        lines.append(f"dependencies = {_toml(requirements)}")
        placed = {name_in(text) for text in requirements if "@" in text}
        sources = ["[tool.uv.sources]"]
        for number, index in enumerate(self._indexes_with_packages()):
            names = [name for name in dict.fromkeys(index.packages) if name not in placed]
            if not names:
                continue
            placed.update(names)
            lines += ["[[tool.uv.index]]", f'name = "i{number}"', "explicit = true"]
            lines += self._index_lines(index.url, index.flat)
            sources += [f'{_toml(name)} = {{ index = "i{number}" }}' for name in names]
        return "\n".join([*lines, *sources, ""])

    def _indexes_with_packages(self) -> list[Index]:
        """Lists the indexes in the user's files, and then PyTorch's with its packages."""
        target = self.target
        if target.wheelhouse:
            return []
        torch_url = f"{self.network.torch_index}/{target.torch_index}"
        return [*target.files.indexes, Index(torch_url, tuple(target.torch_family))]

    def _settings(self) -> str:
        """Returns a uv.toml with the extra indexes, and with what is known of source packages."""
        target = self.target
        lines = list(dict.fromkeys(target.files.uv_settings))
        if not target.wheelhouse:
            lines += self._index_settings()
        lines += target.files.uv_tables
        for name in target.from_source:
            lines += ["[[dependency-metadata]]", f'name = "{name}"']
        for metadata in target.metadata.known:
            if metadata.name not in target.from_source:
                lines += _metadata_lines(metadata)
        return "\n".join([*lines, ""])

    def _index_settings(self) -> list[str]:
        """Returns uv.toml's lines for indexes. pip's indexes come after the main index."""
        files, network = self.target.files, self.network
        in_files = [index for index in files.indexes if not index.explicit]
        links = [index.url for index in in_files if index.flat and index.priority == "normal"]
        preferred = [index.url for index in in_files if index.priority != "low"]
        before, after = [], []
        for index in owners.search_order(files, network):
            if index.url in links:
                continue
            if index.comes_first or index.url in preferred:
                before.append(index)
            else:
                after.append(index)
        for folder in files.torch_folders:
            if folder.is_searched:
                after.append(ExtraIndex(torch_index.address_of(folder, network)))
        if after:
            before += [ExtraIndex(network.index), *after]
        lines = [f"find-links = {_toml(links)}"]
        for index in before:
            lines += ["[[index]]", *self._index_lines(index.url, index.flat)]
        return lines

    def _index_lines(self, url: str, is_flat: bool) -> list[str]:
        """Returns the TOML lines that give an index's address, format and limit on uploads."""
        lines = [f"url = {_toml(url)}"]
        if is_flat:
            lines.append('format = "flat"')
        for address, limit in self.target.files.upload_limits:
            on_mirror = address.replace(TORCH_INDEX, self.network.torch_index)
            if _bare_url(on_mirror) == _bare_url(url):
                return [*lines, f"exclude-newer = {limit}"]
        return lines


def _wheelhouse_page(folder: Path) -> str:
    """Returns a page of links to the files in a wheelhouse, with a made-up hash for each wheel.

    To learn the hash of a wheel in a folder, uv would unpack the whole wheel into its cache.
    """
    links = []
    for path in sorted(folder.absolute().iterdir()):
        if path.is_file():
            fragment = f"#sha256={_made_up_hash(path)}" if path.suffix == ".whl" else ""
            links.append(f'<a href="{path.as_uri()}{fragment}"></a>\n')
    return "".join(links)


def _made_up_hash(path: Path) -> str:
    """Returns a hash that no other file gets, since uv tells wheels apart by their hashes."""
    status = path.stat()
    identity = ascii([path, status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    return MADE_UP_HASH + hashlib.sha256(identity.encode()).hexdigest()[len(MADE_UP_HASH) :]


def _earlier_output(pins: Sequence[str], form: _Format) -> str:
    """Returns an output file with these pins. uv keeps the versions in such a file if it can."""
    if form == "requirements.txt":
        return "\n".join(pins)
    lines = ['lock-version = "1.0"', 'created-by = "imagesmith"']
    for pin in pins:
        name, _, version = pin.partition("==")
        lines += ["[[packages]]", f"name = {_toml(name)}", f"version = {_toml(version)}"]
    return "\n".join([*lines, ""])


def _with_absolute_paths(pylock: str, folder: Path) -> str:
    """Rewrites the paths in uv's output, which start from a folder that is about to go."""

    def absolute(match: re.Match[str]) -> str:
        return f'path = "{os.path.normpath(folder / match[1])}"'

    return re.sub(r'\bpath = "(?!/)([^"]*)"', absolute, pylock)


def _metadata_lines(metadata: Metadata) -> list[str]:
    """Returns the TOML lines that tell uv what a source package needs."""
    extras: set[str] = set()
    for requirement in metadata.requires:
        extras.update(re.findall(r'extra == "(.+?)"', requirement))
    return [
        "[[dependency-metadata]]",
        f'name = "{metadata.name}"',
        f'version = "{metadata.version}"',
        f"requires-dist = {_toml(list(metadata.requires))}",
        f"provides-extra = {_toml(sorted(extras))}",
    ]


def _toml(value: str | list[str]) -> str:
    """Returns a string, or a list of strings, as a TOML value."""
    return json.dumps(value, ensure_ascii=False)


def _bare_url(url: str) -> str:
    """Returns an index's address without its login and its last slash."""
    return without_login(url).rstrip("/")


def _without_remote_address(text: str) -> str:
    """Removes a remote address from a requirement, as the wheelhouse has that file."""
    requirement = Requirement(text)
    if requirement.url and not requirement.url.startswith("file:"):
        requirement.url = None
    return str(requirement)
