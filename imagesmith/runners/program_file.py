"""Finds, from its file, why the kernel cannot execute an image's program.

A runtime that fails to execute a program often exits with 1, as any program may. Only the file
tells the two apart.
"""

import posixpath
import struct

from imagesmith.engine.interface import ImageFile, ReadFile
from imagesmith.oci.image import Image

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_MOST_LINKS = 40
_ELF_MACHINES = {"linux/amd64": 62, "linux/arm64": 183}
_ELF_INTERPRETER = 3  # PT_INTERP


def why_unexecutable(read: ReadFile, image: Image) -> str:
    """Returns why the first word of the image's command cannot be executed, or "" if it can."""
    program = image.command[0]
    file = _find_program(read, image, program)
    if file is None:
        return f"the image has no {program}"
    if not file.is_regular:
        return f"{program} is not a file"
    if not file.mode & 0o111:
        return f"{program} lacks its execute bit"
    if file.head.startswith(b"#!"):
        return _why_script_fails(read, image, program, file.head)
    if file.head.startswith(b"\x7fELF"):
        return _why_binary_fails(read, image, program, file.head)
    return f"{program} is not a binary, and does not begin with #!"


def _find_program(read: ReadFile, image: Image, program: str) -> ImageFile | None:
    """Returns the file that a runtime would execute. A bare name is looked up on PATH."""
    if "/" in program:
        return _follow_links(read, image, program)
    first_match = None
    for folder in image.env.get("PATH", _DEFAULT_PATH).split(":"):
        file = _follow_links(read, image, posixpath.join(folder, program))
        if file and file.is_regular and file.mode & 0o111:
            return file
        first_match = first_match or file
    return first_match


def _follow_links(read: ReadFile, image: Image, path: str) -> ImageFile | None:
    """Returns the file that a path leads to, or None. A relative path starts at the WORKDIR."""
    path = posixpath.join("/", image.working_dir, path)
    for _ in range(_MOST_LINKS):
        file = read(path)
        if file is None or not file.link:
            return file
        path = posixpath.join(posixpath.dirname(path), file.link)
    return None


def _why_script_fails(read: ReadFile, image: Image, program: str, head: bytes) -> str:
    """Returns why the interpreter in a script's first line cannot be found, or ""."""
    first_line = head[2:].partition(b"\n")[0].decode(errors="replace")
    interpreter = first_line.replace("\t", " ").strip(" ").partition(" ")[0]
    if first_line.endswith("\r"):
        return f"{program} has Windows line ends (CRLF)"
    if not interpreter or _follow_links(read, image, interpreter) is None:
        return f"{program} is a script for '{interpreter}', which the image lacks"
    return ""


def _why_binary_fails(read: ReadFile, image: Image, program: str, head: bytes) -> str:
    """Returns why a 64-bit ELF program does not fit the image's CPU or C library, or ""."""
    if head[4:6] != b"\2\1":
        return ""
    try:
        (machine,) = struct.unpack_from("<H", head, 18)
        linker = _dynamic_linker(head)
    except struct.error:
        return ""
    if machine != _ELF_MACHINES.get(image.platform, machine):
        return f"{program} is built for another CPU than {image.platform}"
    if linker and _follow_links(read, image, linker) is None:
        return f"{program} needs the dynamic linker {linker}, which the image lacks"
    return ""


def _dynamic_linker(head: bytes) -> str:
    """Returns the path of the dynamic linker that the start of an ELF program names, or ""."""
    table, entry_size, count = struct.unpack_from("<Q14xHH", head, 32)
    for number in range(count):
        kind, offset, size = struct.unpack_from("<I4xQ16xQ", head, table + number * entry_size)
        if kind == _ELF_INTERPRETER and offset + size <= len(head):
            return head[offset : offset + size].rstrip(b"\0").decode(errors="replace")
    return ""
