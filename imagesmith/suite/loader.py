"""One process of the load check. It lists the packages, or imports one after its frameworks."""

import ctypes
import faulthandler
import importlib
import json
import mmap
import os
import re
import subprocess
import traceback
from typing import Any, Dict, List, Optional, Set

from imagesmith.suite.driver import mapped_files
from imagesmith.suite.packages import find_loose_libraries, find_packages
from imagesmith.suite.worker import fault_of, sender

OF_THE_DRIVER = re.compile(r"lib(cuda|nvidia-[\w-]+|nvcuvid|nvoptix)\.so")
_UNDEFINED = re.compile(r"undefined symbol: ([\w$.]+)[^\t\n]*\t\((.*)\)")  # and who needs it
_DRIVER_SYMBOL = re.compile("cu[A-Zv]|nvml|NvEnc")


def main(launcher: str, arguments: List[str]) -> None:
    """Runs one task of the load check, sends the result to the supervisor, and exits."""
    task = json.loads(arguments[0])
    send = sender(*arguments[1:])
    faulthandler.enable()
    try:
        if "package" in task:
            send("load", **_load_package(task))
        elif "loose" in task:
            send("loose", status="passed", symbols=_lacking_framework_symbols(task))
        else:
            packages, names = find_packages(task, os.path.dirname(launcher))
            loose = find_loose_libraries(task.get("application_folders", []), packages)
            send("packages", status="passed", packages=packages, libraries=names, loose=loose)
    except BaseException as error:  # a package may call sys.exit
        send("load", **fault_of(error))
    os._exit(0)


def _load_package(task: Dict[str, Any]) -> Dict[str, Any]:
    """Imports the task's frameworks and then its package, and returns the faults of each file.

    A fault is a library or a symbol that the file needs and cannot find. If an import
    raises an error, the first such error is returned instead, with the modules that failed.
    """
    for module in task["frameworks"]:
        try:
            importlib.import_module(module)
        except Exception:  # the framework's own check reports that
            traceback.print_exc(limit=-1)
    failures = {}
    for module in task["modules"]:
        try:
            _import_module(module)
        except Exception as error:  # a healthy package may have a module for another set-up
            failures[module] = fault_of(error)
    if failures:
        return dict(failures[min(failures)], failed_modules=sorted(failures))
    mapped = mapped_files()
    files = {}
    for path in task["files"]:
        faults = {}
        if path not in mapped:
            faults = _find_unresolved(path, mapped)
        faults["unopened"] = []
        for library in task["opens"].get(path, ()):
            soname = _soname_that_fails(path, library)
            if soname:
                faults["unopened"].append(soname)
        if any(faults.values()):
            files[path] = faults
    return {"status": "passed", "files": files}


def _lacking_framework_symbols(task: Dict[str, Any]) -> Dict[str, List[str]]:
    """Imports the frameworks, and returns up to five of their symbols that each loose file misses.

    Other symbols are left alone, since the application may load the library that has them.
    """
    for module in task["frameworks"]:
        importlib.import_module(module)
    mapped = mapped_files()
    libraries = list(filter(None, map(_if_loaded, mapped)))
    lacking = {}
    for path in task["loose"]:
        trace = _trace_linking(path, mapped)
        absent = re.findall(r"^\t(\S+) => not found", trace, re.MULTILINE)
        if not all(_if_loaded(name) or OF_THE_DRIVER.match(name) for name in absent):
            continue  # the symbols may be in a library that only the application finds
        symbols = []
        for symbol, needed_by in _UNDEFINED.findall(trace):
            is_of_framework = needed_by == path and re.match(task["symbols"], symbol)
            if is_of_framework and not any(_has_symbol(library, symbol) for library in libraries):
                symbols.append(symbol)
        if symbols:
            lacking[path] = symbols[:5]
    return lacking


def _import_module(module: str) -> None:
    """Imports a module. A library that loads but is not a Python module counts as imported."""
    try:
        importlib.import_module(module)
    except ImportError as error:
        # A library of operators is named like a module but is not one. It did load, though.
        if "does not define module export function" not in str(error):
            raise


def _if_loaded(name: str) -> Optional[ctypes.CDLL]:
    """Returns the library with this name if this process has already loaded it, or else None."""
    try:
        return ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError:
        return None


def _find_unresolved(path: str, mapped: Set[str]) -> Dict[str, List[str]]:
    """Returns the "libraries", or else up to five "symbols", that a file needs and cannot find.

    This is for a file that the import did not load. The file is not loaded here either: that
    would run its constructors, which may count on an order that only the package knows.
    """
    trace = _trace_linking(path, mapped)
    loaded = []
    absent = []
    locations = dict(re.findall(r"^\t(\S+) => (.*)", trace, re.MULTILINE))
    for name, location in locations.items():
        library = _if_loaded(name)
        if library:
            loaded.append(library)
        elif location == "not found":
            absent.append(name)
    missing = [name for name in absent if not OF_THE_DRIVER.match(name)]
    if missing:
        return {"libraries": missing}

    providers = [ctypes.CDLL(None), *loaded]
    symbols = []
    for symbol, needed_by in _UNDEFINED.findall(trace):
        if needed_by != path:
            continue
        if absent and _DRIVER_SYMBOL.match(symbol):  # only the driver's libraries are absent here
            continue
        if not any(_has_symbol(library, symbol) for library in providers):
            symbols.append(symbol)
    return {"symbols": symbols[:5]}


def _trace_linking(path: str, mapped: Set[str]) -> str:
    """Returns what the dynamic linker prints when it resolves a file without running the file."""
    linker = next(name for name in mapped if re.search(r"/ld-[\w.-]*\.so", name))
    env = dict(os.environ, LD_TRACE_LOADED_OBJECTS="1", LD_WARN="1", LD_BIND_NOW="1")
    result = subprocess.run(
        [linker, path], env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    return result.stdout.decode(errors="replace")


def _has_symbol(library: ctypes.CDLL, symbol: str) -> bool:
    """Returns True if the symbol can be looked up in the library."""
    try:
        library[symbol]
    except AttributeError:
        return False
    return True


def _soname_that_fails(path: str, library: str) -> Optional[str]:
    """Opens a library by each soname that the file holds for it, as the file will at run time.

    Returns the last soname if none opens. Returns None if one opens, or if the file holds none.
    """
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        matches = re.findall(library.encode() + rb"\.so\.\d+", data)
    sonames = sorted({match.decode() for match in matches})
    for soname in sonames:
        try:
            ctypes.CDLL(soname)
        except OSError:
            continue
        return None
    return sonames[-1] if sonames else None
