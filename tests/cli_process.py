"""Runs one command in a forked process. The fork server imports this module, once."""

import atexit
import gc
import importlib
import os
import pkgutil
import sys
import tempfile
import threading

import pytest  # noqa: F401  a forked process imports its parent's main module

from imagesmith import api
from imagesmith.cli import commands
from imagesmith.cli.main import main

for package in (api, commands):
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
for name in ("docker", "rich.live", "rich.progress", "rich.table", "requests", "httpcore"):
    importlib.import_module(name)


def run(words, cwd, env, folder):
    gc.freeze()  # or a collection would copy every page
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    for number, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    try:
        sys.exit(main(words))
    finally:  # as Python would at its exit
        threading._shutdown()
        atexit._run_exitfuncs()
