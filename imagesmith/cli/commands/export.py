"""`imagesmith export`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from imagesmith import api
from imagesmith.cli import flags
from imagesmith.cli.call import call_with_progress
from imagesmith.cli.output import say, say_lines, show_json
from imagesmith.options import testing

SUMMARY = "Write a script that tests an image on another host."
EXAMPLE = "--arch 80 --out /media/usb"


def add_flags(parser: ArgumentParser) -> None:
    """Adds the flags of `export` to its parser."""
    add = parser.add_argument
    add("images", nargs="*", metavar="IMAGE", help="default: the matrix's, which must be built")
    flags.add_out(parser, "the folder to write to, with a folder for each image")
    add("--to", metavar="REGISTRY/REPO", help="put the images there, and not in the folders")
    flags.add_group(parser, testing.EntrypointKeywords)
    flags.add_images_section(parser)
    flags.add_certifying_section(
        parser,
        testing.PolicyKeywords,
        testing.CheckKeywords,
        testing.DeploymentKeywords,
        has_junit=False,
    )
    flags.add_workloads_section(parser, testing.WorkloadKeywords)


def run(options: Namespace) -> int:
    """Writes the scripts and prints their paths. Returns 1 if no image was chosen."""
    answer = call_with_progress(api.export, options)
    if options.json:
        show_json(answer)
    elif answer.exported:
        say("Take each script's folder to a host with that GPU, and run it with bash:")
        say_lines([f"  {exported.script}" for exported in answer.exported])
    else:
        say("No image was chosen.")
    return 0 if answer.exported else 1
