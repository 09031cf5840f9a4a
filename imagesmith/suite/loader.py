"""One process of the load check: it lists the packages, or imports one after its frameworks."""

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

from imagesmith.suite.packages import find_packages
from imagesmith.suite.worker import fault_of, sender

OF_THE_DRIVER = re.compile(r"lib(cuda|nvidia-[\w-]+|nvcuvid|nvoptix)\.so")


def main(launcher: str, arguments: List[str]) -> None:
    task, send = json.loads(arguments[0]), sender(*arguments[1:])
    faulthandler.enable()
    try:
        if "package" in task:
            send("load", status="passed", **_load(task))
        else:
            packages, names = find_packages(task, os.path.dirname(launcher))
            send("packages", status="passed", packages=packages, libraries=names)
    except BaseException as error:  # a package may call sys.exit
        send("load", **fault_of(error))
    os._exit(0)


def _load(task: Dict[str, Any]) -> Dict[str, Any]:
    for module in task["frameworks"]:
        try:
            importlib.import_module(module)
        except Exception:  # the framework's own check reports that
            traceback.print_exc(limit=-1)
    for module in task["modules"]:
        _import(module)
    mapped = _mapped()
    files = {}
    for path in task["files"]:
        found = {} if path in mapped else _unresolved(path, mapped)
        unopened = [_unopened(path, name) for name in task["opens"].get(path, ())]
        found["unopened"] = list(filter(None, unopened))
        if any(found.values()):
            files[path] = found
    return {"files": files}


def _import(module: str) -> None:
    try:
        importlib.import_module(module)
    except ImportError as error:
        # A library of operators is named like a module and is none. It did load, though.
        if "does not define module export function" not in str(error):
            raise


def _mapped() -> Set[str]:
    with open("/proc/self/maps", errors="replace") as file:
        return {line[line.index("/") :].rstrip("\n") for line in file if "/" in line}


def _if_loaded(name: str) -> Optional[ctypes.CDLL]:
    try:
        return ctypes.CDLL(name, os.RTLD_NOLOAD)
    except OSError:
        return None


def _unresolved(path: str, mapped: Set[str]) -> Dict[str, List[str]]:
    """Asks the dynamic linker about a file that the import did not load.

    Loading it would run its constructors, which may count on an order that only the package knows.
    """
    linker = next(name for name in mapped if re.search(r"/ld-[\w.-]*\.so", name))
    env = dict(os.environ, LD_TRACE_LOADED_OBJECTS="1", LD_WARN="1", LD_BIND_NOW="1")
    done = subprocess.run([linker, path], env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    text = done.stdout.decode(errors="replace")
    listed = dict(re.findall(r"^\t(\S+) => (.*)", text, re.MULTILINE))
    loaded = {name: _if_loaded(name) for name in listed}
    absent = [name for name in listed if listed[name] == "not found" and not loaded[name]]
    missing = [name for name in absent if not OF_THE_DRIVER.match(name)]
    if missing:
        return {"libraries": missing}
    libraries = [ctypes.CDLL(None), *filter(None, loaded.values())]
    symbols = [
        name
        for name, user in re.findall(r"undefined symbol: ([\w$.]+)[^\t\n]*\t\((.*)\)", text)
        if user == path
        and not (absent and re.match("cu[A-Zv]|nvml|NvEnc", name))
        and not any(_has(library, name) for library in libraries)
    ]
    return {"symbols": symbols[:5]}


def _has(library: ctypes.CDLL, symbol: str) -> bool:
    try:
        library[symbol]
    except AttributeError:
        return False
    return True


def _unopened(path: str, library: str) -> Optional[str]:
    """Opens a library by the name that the file has for it, as the file will."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        names = sorted({n.decode() for n in re.findall(library.encode() + rb"\.so\.\d+", data)})
    for name in names:
        try:
            ctypes.CDLL(name)
        except OSError:
            continue
        return None
    return names[-1] if names else None
