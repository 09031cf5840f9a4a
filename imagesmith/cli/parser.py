"""The commands and their flags."""

import argparse
import difflib
import re
from collections.abc import Callable
from typing import Any, NoReturn

from imagesmith import __version__
from imagesmith.cli.arguments import (
    Command,
    add_engine,
    add_gpu_access,
    file_to_write,
    path,
    positive,
)
from imagesmith.cli.parser_sharing import add_picking, add_publishing
from imagesmith.errors import InputError
from imagesmith.text import suggest


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(**options, allow_abbrev=False, formatter_class=formatter)

    def error(self, message: str) -> NoReturn:
        hint = ""
        if found := re.search(r"invalid choice: '(.*)' \(choose from (.*)\)", message):
            message = message[: found.end(1) + 1]
            hint = suggest(found[1], found[2].replace("'", "").split(", ")) + " "
        raise InputError(f"{message[0].upper()}{message[1:]}.", f"{hint}See `{self.prog} --help`.")

    def parse_known_args(self, *given: Any, **options: Any) -> Any:
        """So that a command, which knows its flags, is the one to refuse another."""
        parsed, rest = super().parse_known_args(*given, **options)
        if rest and rest[0].startswith("-") and (flag := rest[0].partition("=")[0]) != "--":
            near = difflib.get_close_matches(flag, self._option_string_actions, 1)
            hint = f"Did you mean '{near[0]}'? " if near else ""
            raise InputError(f"There is no flag {flag}.", f"{hint}See `{self.prog} --help`.")
        return parsed, rest


def _add_cells(parser: argparse.ArgumentParser, wheelhouse: bool = True) -> None:
    group = parser.add_argument_group(
        "choosing cells", "An axis given here replaces the matrix's. Repeat it, or use commas."
    )
    add = group.add_argument
    add("--matrix", metavar="FILE_OR_NAME", help="default: imagesmith.yaml, else `default`")
    add("--arch", action="append", help="80, 8.0, sm_80 or A100; default: the host GPU's")
    add("--framework", action="append", metavar="NAME[==VERSION]", help="such as torch or jax")
    add("--cuda", action="append", metavar="VERSION", help="such as 12.8, auto or latest")
    add("--cudnn", action="append", metavar="VERSION", help="such as 9, or auto")
    add("--python", action="append", metavar="VERSION", help="such as 3.12, auto or latest")
    add("--driver", metavar="VERSION", help="the oldest driver that must run the images")
    add("--only", action="append", metavar="GLOB", default=[], help="keep the ids that match")
    add("--base", metavar="IMAGE", help="build on this image, in place of Debian's slim one")
    add("--combine", action="append", metavar="AXIS", help="frameworks or arch: all in one image")
    add("--platform", help="linux/amd64 or linux/arm64; default: the host's")
    add("--jetpack", action="append", metavar="VERSION", help="for a Jetson, such as 6.1")
    add("--wheel", action="append", type=path, metavar="FILE", help="a Jetson's own torch or CuPy")
    add("--from-source", action="store_true", help="build torch for a Jetson from source")
    if wheelhouse:
        add("--wheelhouse", type=path, metavar="DIR", help="use these wheels, and no network")
    add_engine(parser)


def _add_lock(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the lock")
    group.add_argument("--lock", type=path, metavar="FILE", help="default: beside the matrix")
    either = group.add_mutually_exclusive_group()
    either.add_argument("--upgrade", action="store_true", help="resolve the chosen cells afresh")
    either.add_argument("--locked", action="store_true", help="fail if the lock needs a change")


def _add_extensions(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--extension",
        action="append",
        default=[],
        metavar="PACKAGE_OR_GLOB",
        help="require native code of this too, as of the framework's own libraries",
    )


def _add_certifying(
    parser: argparse.ArgumentParser, policy: bool = True, runs: bool = True
) -> None:
    add = parser.add_argument_group("certifying").add_argument
    parser.set_defaults(force=not policy, junit=None)
    if policy and runs:
        add("--force", action="store_true", help="run the suite even if its results are on record")
    if policy:
        add("--strict", action="store_true", help="refuse parts that use PTX by design")
        add("--waive", action="append", default=[], metavar="BUG", help="accept this known bug")
    add(
        "--checks",
        action="append",
        type=path,
        default=[],
        metavar="FILE",
        help="run these checks too",
    )
    add("--timeout", type=positive, default=120, metavar="SECONDS", help="a check's limit (120)")
    if runs:
        add_gpu_access(add)
        add(
            "--junit",
            type=file_to_write,
            metavar="FILE",
            help="also write the results as JUnit XML",
        )


def _add_fleet(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("on other hosts").add_argument
    add(
        "--on", metavar="TARGET", help="certify there: a name in the file of targets, or ssh://HOST"
    )
    add("--targets", type=path, metavar="FILE", help="default: imagesmith-targets.yaml")
    _add_entrypoint(add)


def _add_entrypoint(add: Callable[..., object]) -> None:
    about = "for an image whose entrypoint does not pass a command on without a GPU"
    add("--entrypoint", choices=("auto", "use", "skip"), default="auto", help=about)


def _add_air_gap(command: Command) -> None:
    export = command(
        "export", "Write what another host needs to run the suite.", "--arch 80 --out /media/usb"
    )
    add = export.add_argument
    add("images", nargs="*", metavar="IMAGE", help="default: the matrix's, which must be built")
    add("--out", type=path, required=True, metavar="DIR", help="where a folder for each goes")
    add("--to", metavar="REGISTRY/REPO", help="put the images there, and not in the folders")
    _add_entrypoint(add)
    _add_cells(export)
    _add_certifying(export, runs=False)

    take_in = command("import", "Judge the results that another host wrote.", "/media/usb")
    take_in.add_argument("results", nargs="+", type=path, metavar="RESULT", help="or its folder")
    take_in.add_argument("--junit", type=file_to_write, metavar="FILE", help="also write JUnit XML")
    add_engine(take_in)


def _add_diagnosing(command: Command) -> None:
    explain = command(
        "explain", "Name the cause of an error, from its log.", "train.log --gpu 'RTX 3090'"
    )
    explain.add_argument("log", nargs="?", default="-", metavar="LOG", help="default: stdin")
    add = explain.add_argument_group("what the log lacks", "These win over the log.").add_argument
    add("--gpu", metavar="NAME", help="such as A100 or 'RTX 3090'")
    add("--arch", help="80, 8.0 or sm_80")
    add("--driver", metavar="VERSION", help="such as 535 or 535.104.05")
    add("--cuda", metavar="VERSION", help="that of the program, not the one in nvidia-smi")
    add("--cudnn", metavar="VERSION", help="such as 8.9")
    add("--python", metavar="VERSION", help="such as 3.10")
    add("--framework", metavar="NAME[==VERSION]", help="such as torch==1.12.0+cu116")

    doctor = command("doctor", "Check this host's GPUs, driver, engine and disk.", "--json")
    doctor.add_argument(
        "--image", metavar="IMAGE", help="try each hand-over for real, in this local Python image"
    )
    add_engine(doctor)


def _add_upkeep(command: Command) -> None:
    add = command("init", "Write a commented matrix for this host.", "--framework jax").add_argument
    add("--arch", action="append", help="80, 8.0, sm_80 or A100; default: the host GPU's")
    add("--framework", action="append", metavar="NAME[==VERSION]", help="default: torch")
    add("--out", type=file_to_write, metavar="FILE", help="default: imagesmith.yaml")

    clean = command(
        "clean", "Remove the images that imagesmith built, and its caches.", "--dry-run"
    )
    clean.add_argument("--all", action="store_true", help="certified images and fetched tools too")
    clean.add_argument("--dry-run", action="store_true", help="list them, and remove nothing")
    add_engine(clean)

    example = "bash > ~/.local/share/bash-completion/completions/imagesmith"
    completion = command("completion", "Print a script for a shell's completion.", example)
    completion.add_argument("shell", choices=("bash", "zsh", "fish"))


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="imagesmith",
        description="Build CUDA container images, and prove on a GPU that they work.",
        epilog="example:\n  imagesmith build --arch 80\n\n"
        "exit codes: 0 yes, 1 no, 2 bad usage or input, 3 could not run",
    )
    parser.add_argument("--version", action="version", version=f"imagesmith {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, example: str) -> argparse.ArgumentParser:
        epilog = f"example:\n  imagesmith {name} {example}"
        sub = commands.add_parser(name, help=summary, description=summary, epilog=epilog)
        sub.add_argument("--json", action="store_true", help="print one JSON object on stdout")
        return sub

    plan = command(
        "plan", "List the cells, and why others are excluded.", "--arch A100 --driver 535"
    )
    plan.add_argument("--format", choices=("github", "bake"), help="export the cells for that tool")
    _add_cells(plan)

    lock = command("lock", "Pin every package by version and hash.", "--arch 80 --upgrade")
    _add_cells(lock)
    _add_lock(lock)

    render = command(
        "render", "Write a folder a cell for `docker build`.", "--arch 80 --out images"
    )
    render.add_argument("--out", type=path, required=True, metavar="DIR", help="where they go")
    _add_cells(render)
    _add_lock(render)

    fill = command(
        "wheelhouse", "Download the wheels for an offline build.", "--arch 80 --out wheels"
    )
    fill.add_argument("--out", type=path, required=True, metavar="DIR", help="where they go")
    _add_cells(fill, wheelhouse=False)
    _add_lock(fill)

    build = command("build", "Build the cells, and certify them on this host's GPU.", "--arch 80")
    build.add_argument("--jobs", type=positive, default=2, metavar="N", help="builds at a time (2)")
    build.add_argument("--require-certified", action="store_true", help="exit 1 on `inspected`")
    build.add_argument("--no-disk-check", action="store_true", help="build even if space is short")
    for way, verb in (("from", "take layers from"), ("to", "put layers in")):
        build.add_argument(f"--cache-{way}", metavar="REGISTRY/REPO", help=f"{verb} a cache there")
    _add_cells(build)
    _add_lock(build)
    _add_certifying(build)
    _add_fleet(build)

    certify = command("certify", "Run the suite in any image, ours or not.", "my-team/trainer:1.4")
    certify.add_argument("image", metavar="IMAGE", help="a name or id; pulled if it is not here")
    certify.add_argument("--arch", action="append", help="default: that of each GPU in this host")
    certify.add_argument("--interpreter", metavar="PATH", help="its Python, if that is not found")
    certify.add_argument(
        "--framework", action="append", metavar="NAME", help="default: all that it has"
    )
    certify.add_argument(
        "--warm", action="store_true", help="first fill Jittor's cache, in a new image of this name"
    )
    _add_extensions(certify)
    add_engine(certify)
    _add_certifying(certify)
    _add_fleet(certify)
    _add_air_gap(command)

    again = command(
        "recertify",
        "Certify again all that is on record for this host's GPUs.",
        "--junit results.xml",
    )
    again.add_argument("--dry-run", action="store_true", help="list the images, and run nothing")
    add_engine(again)
    _add_certifying(again, policy=False)

    scan = command(
        "scan", "Read the GPU code in an image, wheel, folder or binary.", ".venv --arch 80,90"
    )
    scan.add_argument("target", metavar="TARGET", help="a path, an image, or docker://IMAGE")
    scan.add_argument("--arch", action="append", help="one or several; default: the host GPU's")
    scan.add_argument("--driver", metavar="VERSION", help="the driver that must load the code")
    scan.add_argument("--platform", default="linux/amd64", help="of an image that has several")
    _add_extensions(scan)
    add_engine(scan)

    _add_diagnosing(command)
    add_publishing(command)
    add_picking(command)
    _add_upkeep(command)
    command("schema", "Print the JSON Schema of a matrix.", "> matrix.schema.json")
    return parser
