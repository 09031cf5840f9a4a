"""Runs a node's script on this host, with stand-ins for the programs that it calls."""

import hashlib
import os
import subprocess

from imagesmith.runners.job import node_script
from imagesmith.runners.results import from_script

# One GPU, with the UUID that the stand-in driver reports. It has no device file.
UUID = "GPU-abababab-abab-abab-abab-abababababab"
NVIDIA_SMI = f"""
case "$*" in
-L) echo "GPU 0: $MODEL (UUID: {UUID})" ;;
-q*) echo "    Minor Number : 99" ;;
*=driver_version*) echo "$DRIVER" ;;
*=name*) echo "$MODEL" ;;
*) echo "{UUID}, 80000, Default, $CAPABILITY" ;;
esac
"""


class Node:
    """A folder of programs that comes first on the PATH of a node's script."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {"PATH": f"{folder}:{os.environ['PATH']}"}
        folder.mkdir(exist_ok=True)

    def add_program(self, name, script=""):
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def add_recorder(self, name, subcommand, otherwise=""):
        """Adds a program that records its arguments and variables when called with `subcommand`."""
        record = 'printf "%s\\0" "$@" >"$0.arguments"; env -0 >"$0.env"'
        self.add_program(name, f'case "$1" in {subcommand}) {record} ;; *) {otherwise} ;; esac')

    def add_gpu(self, driver="580.1", model="Stand-in", capability="9.0"):
        self.add_program("nvidia-smi", NVIDIA_SMI)
        self.add_program("nvidia-modprobe")
        self.env |= {"DRIVER": driver, "MODEL": model, "CAPABILITY": capability}
        self.env["CUDA_VISIBLE_DEVICES"] = "0"

    def arguments_of(self, name):
        return (self.folder / f"{name}.arguments").read_text().split("\0")[:-1]

    def variables_of(self, name):
        assignments = (self.folder / f"{name}.env").read_text().split("\0")[:-1]
        return dict(assignment.split("=", 1) for assignment in assignments)

    def run(self, ticket, runtime, start=b"", **variables):
        """Runs the ticket's script with `start` as the suite, and returns its report."""
        archive = self.folder / "image.tar"
        archive.touch()
        ticket = ticket.model_copy(
            update={"archive": hashlib.sha256(archive.read_bytes()).hexdigest()}
        )
        script = self.folder / "job.sh"
        script.write_text(node_script(ticket, {"start": start}, runtime))
        env = os.environ | self.env | variables
        process = subprocess.run(["bash", script], env=env, capture_output=True)
        return from_script(process.stdout + process.stderr, ticket)
