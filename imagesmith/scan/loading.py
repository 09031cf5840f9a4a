"""Finds what would keep a binary from loading on any arch, as far as the files show it. Pure."""

from collections.abc import Iterator, Sequence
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
    """Checks the binaries of one target as the dynamic loader would, without running anything."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._exports: dict[tuple[str, str], set[int] | None] = {}  # by framework and site

    @cached_property
    def faults(self) -> dict[File, list[Finding]]:
        """Returns each file that cannot load, with the findings that say why."""
        faults = {}
        for file in self._inventory.files:
            findings = list(self._faults_of(file))
            if findings:
                faults[file] = findings
        return faults

    def _faults_of(self, file: File) -> Iterator[Finding]:
        """Yields why a file cannot load: another CPU, or missing libraries or symbols."""
        machine, wanted = file.binary.machine, self._inventory.machine
        if machine not in (None, wanted):
            if file.is_for_gpu or file.framework:
                statement = f"is built for {machine}, not for {wanted}."
                remedy = f"Install its build for {wanted}."
                yield file.finding("platform-unsupported", statement, remedy)
        elif self._inventory.tree.kind in ("image", "folder"):
            yield from self._missing_libraries(file)
            yield from self._undefined_symbols(file)
            yield from self._undefined_cuda_functions(file)

    def _missing_libraries(self, file: File) -> Iterator[Finding]:
        """Yields a finding for each absent GPU library that a file links to or is known to open."""
        for name in file.binary.needs or ():
            if _must_be_installed(name, file) and not self._inventory.copies(name):
                yield self._missing_library_finding(file, "needs", [name])
        for library in file.facts.opened_by(file.path):
            names = self._names_not_found(file, library)
            if names:
                yield self._missing_library_finding(file, "opens", names)

    def may_open(self, file: File) -> Iterator[Finding]:
        """Yields a finding for each absent library of NVIDIA's that a file only names in a string.

        These are warnings. Only a library's facts tell whether it can do without what it names.
        """
        mentioned = set(map(library_name, file.binary.mentions))
        mentioned -= set(map(library_name, file.binary.needs or ()))
        mentioned -= set(file.facts.opened_by(file.path))
        mentioned.discard("libcudart")  # many files that have the runtime linked in also name it
        for library in sorted(filter(is_nvidia, mentioned)):
            names = self._names_not_found(file, library)
            if names:
                yield self._missing_library_finding(file, "may open", names)

    def _names_not_found(self, file: File, library: str) -> list[str]:
        """Returns the names under which a file opens a library, if none of those names is here.

        Returns nothing if the file also links to the library, since links are checked separately.
        """
        if library in map(library_name, file.binary.needs or ()):
            return []
        names = [name for name in file.binary.mentions if library_name(name) == library]
        if names:
            is_installed = any(map(self._inventory.copies, names))
        else:  # the file names no version, so any version will do
            names = [f"{library}.so"]
            is_installed = bool(self._installed_versions(library))
        return [] if is_installed else names

    def _installed_versions(self, library: str) -> list[str]:
        """Returns the sonames of the loadable copies of a library, such as 'libcublas.so.12'."""
        names = set()
        for file in self._inventory.files:
            is_copy = file.library == library and file.binary.format == "elf"
            if is_copy and self._inventory.can_load(file):
                names.add(file.binary.soname or file.path)
        return sorted(names)

    def _missing_library_finding(self, file: File, verb: str, names: list[str]) -> Finding:
        """Returns the finding that a file asks for a library, by any of `names`, that is absent."""
        wanted = " or ".join(names)
        library = library_name(names[0])
        other_versions = self._installed_versions(library)
        if other_versions:
            statement = f"{verb} {wanted}; there is only {some(other_versions)}."
            remedy = f"Use a build for the CUDA version that is installed, or install {wanted}."
        else:
            statement = f"{verb} {wanted}, which is not here."
            source = ", from NVIDIA's wheels or base images" if is_nvidia(library) else ""
            remedy = f"Install {wanted}{source}."
        return replace(file.finding("library-missing", statement, remedy), missing=tuple(names))

    def _undefined_symbols(self, file: File) -> Iterator[Finding]:
        """Yields a finding if an extension needs symbols that the installed framework lacks."""
        if not file.binary.imports:
            return
        framework = symbols.framework_behind(file.binary.needs or ())
        if framework is None:
            return
        if (framework, file.site) not in self._exports:
            self._exports[framework, file.site] = self._exports_of(framework, file.site)
        exports = self._exports[framework, file.site]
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

    def _undefined_cuda_functions(self, file: File) -> Iterator[Finding]:
        """Yields a finding if a library of NVIDIA's here lacks functions that the file needs."""
        if not file.binary.cuda_imports:
            return
        for name in file.binary.needs or ():
            library = library_name(name)
            if not is_nvidia(library) or not _must_be_installed(name, file):
                continue
            functions = [f for f in file.binary.cuda_imports if symbols.is_function_of(f, library)]
            providers = self._inventory.providers(name, file)
            lacking = self._functions_lacking(file, functions, providers)
            if lacking:
                yield self._lacking_functions_finding(file, lacking, providers[0])
                return

    def _functions_lacking(
        self, user: File, functions: Sequence[str], providers: Sequence[File]
    ) -> list[str]:
        """Returns the functions that neither the providers nor another library of `user` define."""
        if not functions or not providers or not self._has_every_link(user):
            return []
        exports = [provider.binary.cuda_exports for provider in providers]
        if not all(exports):  # they could not be read
            return []
        offered = symbols.unpacked(exports)
        lacking = [name for name in functions if not symbols.is_among(name, offered)]
        if not lacking:
            return []
        others = [file for file in self._inventory.files if file.library != providers[0].library]
        elsewhere = symbols.unpacked(file.binary.cuda_exports for file in others)
        return [name for name in lacking if not symbols.is_among(name, elsewhere)]

    def _has_every_link(self, file: File) -> bool:
        """Returns True if all of NVIDIA's libraries that a file links to are here."""
        names = [name for name in file.binary.needs or () if is_nvidia(library_name(name))]
        return all(map(self._inventory.copies, names))

    def _lacking_functions_finding(
        self, file: File, functions: Sequence[str], provider: File
    ) -> Finding:
        """Returns the finding that `provider` lacks functions which the file needs."""
        owners = [p.name for p in self._inventory.packages if provider.path in p.sizes]
        source = provider.label
        remedy = f"Install the release of {provider.library} that {file.package} is built with."
        if len(owners) > 1:
            source = f"{provider.path}, which {' and '.join(owners)} both install,"
            remedy = f"Remove the package that {file.package} does not ask for, and install again."
        statement = f"cannot load: {source} lacks {some(functions, 2)}."
        finding = file.finding("abi-mismatch", statement, remedy)
        return replace(finding, missing=(provider.binary.soname or provider.library,))

    def _exports_of(self, framework: str, site: str) -> set[int] | None:
        """Returns the hashes of the symbols that a framework and its extensions offer in `site`.

        If `site` has its own copy of the framework, other copies are left out. Returns None if the
        framework is absent, or if some symbols cannot be read.
        """
        files = [file for file in self._inventory.files if file.binary.exports != ""]
        framework_sites = {file.site for file in files if file.framework == framework}
        if not framework_sites:
            return None
        exports = []
        for file in files:
            if file.framework == framework and file.site != site and site in framework_sites:
                continue
            if file.binary.exports is None:
                return None
            exports.append(file.binary.exports)
        return symbols.unpacked(exports)


def _must_be_installed(name: str, file: File) -> bool:
    """Returns True if a library that a file links to is a GPU library that the target must have."""
    library = library_name(name)
    if file.framework and matches(library, scan_rows()[file.framework].get("add_ons", ())):
        return False
    if is_nvidia(library):
        return True
    # An extension that is not for the GPU may lie beside a torch that is elsewhere.
    return file.is_for_gpu and symbols.framework_behind([name]) is not None
