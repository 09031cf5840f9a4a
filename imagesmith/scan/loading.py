"""What would keep a binary from loading on any arch, as far as the files show it. Pure."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from imagesmith._util.text import some
from imagesmith.compat.tables import scan_rows
from imagesmith.model.finding import Finding
from imagesmith.scan import symbols
from imagesmith.scan.inventory import File, Inventory
from imagesmith.scan.kernels import demangled
from imagesmith.scan.names import is_nvidia, library_name, matches


class Loader:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._exports: dict[tuple[str, str], set[int] | None] = {}

    @cached_property
    def faults(self) -> dict[File, list[Finding]]:
        found = {file: list(self._faults_of(file)) for file in self._inventory.files}
        return {file: findings for file, findings in found.items() if findings}

    def _faults_of(self, file: File) -> Iterator[Finding]:
        machine, wanted = file.binary.machine, self._inventory.machine
        if machine not in (None, wanted):
            if file.is_for_gpu or file.framework:
                message = f"is built for {machine}, not for {wanted}."
                yield file.finding(
                    "platform-unsupported", message, f"Install its build for {wanted}."
                )
        elif self._inventory.tree.kind in ("image", "folder"):
            yield from self._missing_libraries(file)
            yield from self._undefined_symbols(file)

    def _missing_libraries(self, file: File) -> Iterator[Finding]:
        add_ons = scan_rows()[file.framework].get("add_ons", ()) if file.framework else ()
        for name in file.binary.needs or ():
            library = library_name(name)
            # An extension that is not for the GPU may lie beside a torch that is elsewhere.
            is_ours = is_nvidia(library) or (file.is_for_gpu and symbols.framework_behind([name]))
            if is_ours and not matches(library, add_ons) and not self._inventory.copies(name):
                yield self._missing(file, "needs", [name])
        for library in file.facts.opened_by(file.path):
            if names := self._unmet(file, library):
                yield self._missing(file, "opens", names)

    def may_open(self, file: File) -> Iterator[Finding]:
        """Only a library's facts tell whether it can do without what it names."""
        known = {*map(library_name, file.binary.needs or ()), *file.facts.opened_by(file.path)}
        for library in sorted({library_name(name) for name in file.binary.mentions} - known):
            # The runtime is named by many that have it linked in.
            if (
                is_nvidia(library)
                and library != "libcudart"
                and (names := self._unmet(file, library))
            ):
                yield self._missing(file, "may open", names)

    def _unmet(self, file: File, library: str) -> list[str]:
        """Returns the names under which it asks for a library, if none of them is here."""
        inventory = self._inventory
        if any(library_name(name) == library for name in file.binary.needs or ()):
            return []
        if names := [name for name in file.binary.mentions if library_name(name) == library]:
            return [] if any(map(inventory.copies, names)) else names
        return [] if self._versions_of(library) else [f"{library}.so"]

    def _versions_of(self, library: str) -> list[str]:
        files = (
            f for f in self._inventory.files if f.library == library and f.binary.format == "elf"
        )
        return sorted({f.binary.soname or f.path for f in files if self._inventory.can_load(f)})

    def _missing(self, file: File, verb: str, names: list[str]) -> Finding:
        name, others = " or ".join(names), self._versions_of(library_name(names[0]))
        instead = f"; there is only {some(others)}" if others else ", which is not here"
        source = (
            ", from NVIDIA's wheels or base images" if is_nvidia(library_name(names[0])) else ""
        )
        remedy = f"Install {name}{source}."
        if others:
            remedy = f"Use a build for the CUDA version that is installed, or install {name}."
        finding = file.finding("library-missing", f"{verb} {name}{instead}.", remedy)
        return replace(finding, missing=tuple(names))

    def _undefined_symbols(self, file: File) -> Iterator[Finding]:
        framework = (
            symbols.framework_behind(file.binary.needs or ()) if file.binary.imports else None
        )
        exports = self._exports_of(framework, file.site) if framework else None
        if exports is None:
            return
        lacking = [name for name in file.binary.imports if not symbols.is_among(name, exports)]
        if lacking:
            yield file.finding(
                "abi-mismatch",
                f"is built against another {framework}, so it cannot load: "
                f"undefined symbol {some(dict.fromkeys(map(demangled, lacking)), 2)}.",
                f"Install the release of {file.package} that is made for this {framework}, "
                "or rebuild it against that.",
            )

    def _exports_of(self, framework: str, site: str) -> set[int] | None:
        """Those of the framework that a package in `site` gets, and of all that extends it."""
        if (framework, site) not in self._exports:
            files = [file for file in self._inventory.files if file.binary.exports != ""]
            if any(file.framework == framework and file.site == site for file in files):
                files = [f for f in files if f.site == site or f.framework != framework]
            exports = [file.binary.exports for file in files]
            is_whole = None not in exports and any(file.framework == framework for file in files)
            found = symbols.unpacked(filter(None, exports)) if is_whole else None
            self._exports[framework, site] = found
        return self._exports[framework, site]
