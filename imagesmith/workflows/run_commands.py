"""Works out the commands that the report shows for starting an image."""

import shlex
from functools import cache, cached_property

from imagesmith.compat.archs import is_tegra
from imagesmith.gpu.discovery import Host
from imagesmith.model.errors import HostError
from imagesmith.oci.image import Image
from imagesmith.options.picking import read_wish
from imagesmith.pick.gpu_flags import SEARCH_PATHS, flags_for_any_host, gpu_flags, start_of_command
from imagesmith.pick.rules import Candidate, Need, violations
from imagesmith.report.model import RunCommand
from imagesmith.store.entry import Entry
from imagesmith.workflows.local_images import LocalImages
from imagesmith.workflows.need import read_need


class RunCommands:
    """Makes the engine's command lines with the code that `run` uses."""

    def __init__(self, local_images: LocalImages, engine_name: str) -> None:
        self._local_images = local_images
        self._engine_name = engine_name
        self._starts_here: dict[tuple[object, ...], str | None] = {}

    def of(
        self, candidate: Candidate, entry: Entry, reference: str, proven_access: str | None
    ) -> list[RunCommand]:
        """Returns the command for this host if the image fits it, and one for other hosts.

        `reference` is where the image is published, or else the engine's id for the image.
        `proven_access` is how the GPU was passed through when the image was certified.
        """
        commands = []
        if command := self._for_this_host(candidate, entry, reference, proven_access):
            commands.append(command)
        if "@" in reference or not commands:
            commands.append(self._for_an_unknown_host(entry, reference, proven_access))
        return commands

    @cached_property
    def _this_host(self) -> tuple[Need, Host] | None:
        """Returns what `run` asks of an image here, or None if there is no GPU or no engine."""
        try:
            need, host = read_need(read_wish({}))
        except HostError:
            return None
        if self._local_images.ids is None:
            return None
        return need, host

    @cached_property
    def _program(self) -> str:
        """Returns the client of this host's engine. A CI job may have the engine and no client."""
        engine = self._local_images.engine
        try:
            return engine.program()
        except HostError:
            return engine.name

    def _for_this_host(
        self, candidate: Candidate, entry: Entry, reference: str, proven_access: str | None
    ) -> RunCommand | None:
        """Returns the command that `run` would give the engine here, or None if it would not."""
        if self._this_host is None:
            return None
        need, host = self._this_host
        codes = {finding.code for finding in violations(candidate, need)}
        if entry.arch not in need.archs or codes - {"not-asked-for"}:
            return None
        image = None
        if self._local_images.has(entry):
            image = self._local_images.engine.image(entry.image_id)
        start = self._start_here(host, entry, image, proven_access if entry.path else None)
        if start is None:
            return None
        return RunCommand("this-host", start, shlex.quote(image.id if image else reference))

    def _start_here(
        self, host: Host, entry: Entry, image: Image | None, proven_access: str | None
    ) -> str | None:
        """Returns a command up to the image, or None if the engine cannot be given the GPUs.

        The result is cached, because finding it may start a program or a container.
        """
        search_paths = tuple(map(image.env.get, SEARCH_PATHS)) if image else None
        key = (proven_access, entry.compat_driver, search_paths)
        if key not in self._starts_here:
            engine = self._local_images.engine
            try:
                flags = gpu_flags(engine, host, image, "auto", proven_access, entry.compat_driver)
                words = [*start_of_command(self._program, tty=True), *flags]
                self._starts_here[key] = shlex.join(words)
            except HostError:
                self._starts_here[key] = None
        return self._starts_here[key]

    def _for_an_unknown_host(
        self, entry: Entry, reference: str, proven_access: str | None
    ) -> RunCommand:
        """Returns a command for a host whose GPUs are not known, and that has NVIDIA's toolkit."""
        is_published = "@" in reference
        if not is_published and self._local_images.ids is not None:
            program = self._program  # only this engine has the image
            is_podman = self._local_images.engine.name != "docker"
        else:
            engine_name = entry.engine if self._engine_name == "auto" else self._engine_name
            is_podman = engine_name in ("podman", "embedded")
            program = "podman" if is_podman else "docker"
        start = _start_for_any_host(program, is_podman, is_tegra(entry.arch), proven_access)
        return RunCommand("any-host" if is_published else "its-host", start, shlex.quote(reference))


@cache
def _start_for_any_host(program: str, is_podman: bool, is_jetson: bool, proven: str | None) -> str:
    """Returns the part of a command that comes before the image, for a host with the toolkit."""
    flags = flags_for_any_host(is_podman, is_jetson, proven)
    return shlex.join([*start_of_command(program, tty=True), *flags])
