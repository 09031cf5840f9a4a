"""Tells the host how each Python process of the image's own command is getting on.

The start's container has this file as `sitecustomize`, on PYTHONPATH. It imports as little as it
can, and it changes nothing that a program does. Each event is the token and one line of JSON.
"""

import _thread
import atexit
import builtins
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:  # the program may have its own modules under these names
    from types import TracebackType
    from typing import Any, Callable, Dict, List, Optional, Set

_POLL_SECONDS = 0.25
_LONGEST_TEXT = 400  # characters; a longer event could be mixed with another process's output
_LONGEST_CHAIN = 8
_LINKER_MISSES_FILE = ": cannot open shared object file"  # the dynamic linker's own fixed words


class _Reporter:
    """Sends the events of one Python process."""

    def __init__(self, token: str) -> None:
        self._token = token
        self._reported_files: Set[str] = set()
        self._handled_at_exit: Optional[BaseException] = None

    def install(self) -> None:
        """Reports the start of the process, and arranges to report its imports and its end."""
        script = getattr(sys, "argv", [""])[0]
        self._send(
            "began",
            one_liner=script == "-c",
            arguments=_arguments(),
            piped=_is_piped(),
            tried_network=_has_tried_network(),
        )
        if _is_absent_script(script):
            path = os.path.abspath(script)
            self._send("raised", depth=0, type="FileNotFoundError", message=path, kind="script")
        sys.exit = self._noting_exception(sys.exit)
        if hasattr(builtins, "exit"):
            builtins.exit = self._noting_exception(builtins.exit)
        os.execv = self._ending_imports(os.execv)  # the other `exec` functions call these two
        os.execve = self._ending_imports(os.execve)
        atexit.register(self._report_end)
        _thread.start_new_thread(self._follow_imports, ())

    def _send(self, event: str, **fields: "Any") -> None:
        """Writes an event to the container's stderr, even if this process's own is redirected."""
        line = f"{self._token} {_as_json(dict(fields, event=event, pid=os.getpid()))}\n".encode()
        try:
            descriptor = os.open("/proc/1/fd/2", os.O_WRONLY | os.O_APPEND)
        except OSError:
            descriptor = os.dup(2)
        try:
            os.write(descriptor, line)
        finally:
            os.close(descriptor)

    def _noting_exception(self, real_exit: "Callable[..., Any]") -> "Any":
        """Wraps `exit`, to note the exception whose `except` block calls it."""

        def exit_and_note(*arguments: "Any", **keywords: "Any") -> None:
            _, error, traceback = sys.exc_info()
            is_in_handler = traceback is not None and traceback.tb_frame is sys._getframe(1)
            if not isinstance(error, SystemExit):
                self._handled_at_exit = error if is_in_handler else None
            if not any(arguments) and not keywords:  # it ends well
                self._handled_at_exit = None
            real_exit(*arguments, **keywords)

        return exit_and_note

    def _ending_imports(self, real_exec: "Callable[..., Any]") -> "Any":
        """Wraps `exec`, so that the host does not wait for the imports of a replaced program."""

        def report_and_exec(*arguments: "Any", **keywords: "Any") -> None:
            self._send("importing", active=False)
            real_exec(*arguments, **keywords)

        return report_and_exec

    def _follow_imports(self) -> None:
        """Reports, for as long as the process lives, when it begins and stops importing."""
        was_importing = True
        module_count = 0
        while True:
            time.sleep(_POLL_SECONDS)
            is_importing = len(sys.modules) != module_count or _is_inside_import()
            module_count = len(sys.modules)
            if is_importing != was_importing:
                self._send("importing", active=is_importing)
            if is_importing or was_importing:
                self._report_new_files()
            was_importing = is_importing

    def _report_new_files(self) -> None:
        """Reports each shared object that the process has mapped since the last report."""
        with open("/proc/self/maps", errors="replace") as maps:
            rows = [line.rstrip("\n").split(None, 5) for line in maps]
        for row in rows:
            is_code = len(row) == 6 and "x" in row[1] and row[5].startswith("/")
            if is_code and row[5] not in self._reported_files:
                self._reported_files.add(row[5])
                self._send("mapped", path=row[5])

    def _report_end(self) -> None:
        """Reports the exception that ends the process, if any, and the exceptions behind it."""
        self._report_new_files()
        error = getattr(sys, "last_value", None) or self._handled_at_exit
        chain: List[BaseException] = []
        is_cause = True
        while error is not None and len(chain) < _LONGEST_CHAIN:
            self._send("raised", depth=len(chain), is_cause=is_cause, **_facts_of(error))
            chain.append(error)
            is_cause = is_cause and _stands_for_earlier(error)
            error = error.__cause__ or error.__context__
        self._send("ended", tried_network=not chain and _has_tried_network())


def _arguments() -> str:
    """Returns the end of Python's own command line, with no folder before the first argument."""
    with open("/proc/self/cmdline", errors="replace") as command_line:
        words = command_line.read().rstrip("\0").split("\0")[1:]
    if words:
        words[0] = os.path.basename(words[0])
    return " ".join(words)[-_LONGEST_TEXT:]


def _is_piped() -> bool:
    """Returns True if this process writes to a pipe that is not the container's own output."""
    try:
        output = os.readlink("/proc/self/fd/1")
        return output.startswith("pipe:") and output != os.readlink("/proc/1/fd/1")
    except OSError:
        return False


def _is_absent_script(script: str) -> bool:
    """Returns True if Python is to run a file that is missing from a folder with other files.

    An empty or absent folder is rather a place for a mount.
    """
    if not script or script.startswith("-") or os.path.exists(script):
        return False
    folder = os.path.dirname(os.path.abspath(script))
    return os.access(folder, os.R_OK) and bool(os.listdir(folder))


def _stands_for_earlier(error: BaseException) -> bool:
    """Returns True if the exception was raised in place of the exception before it.

    That is so after `raise ... from`, and after a `raise` in the very block that caught the other.
    """
    if error.__suppress_context__:
        return True
    caught = error.__context__ and error.__context__.__traceback__
    places = _places_of(error)
    if not caught or not places or places[-1].tb_frame is not caught.tb_frame:
        return False
    import opcode  # only now, or the program could not have a module of this name

    instruction = places[-1].tb_frame.f_code.co_code[places[-1].tb_lasti]
    return opcode.opname[instruction] == "RAISE_VARARGS"


def _places_of(error: BaseException) -> "List[TracebackType]":
    """Returns the entries of an exception's traceback, with the place that raised it last."""
    places = []
    traceback = error.__traceback__
    while traceback:
        places.append(traceback)
        traceback = traceback.tb_next
    return places


def _facts_of(error: BaseException) -> "Dict[str, Any]":
    """Returns an exception's type and message, and which part of Python raised it, if any did."""
    raised_in = ""
    in_package_import = False
    for place in _places_of(error):
        raised_in = place.tb_frame.f_globals.get("__name__", "")
        code = place.tb_frame.f_code
        is_import = code.co_name == "<module>" and raised_in != "__main__"
        in_package_import |= is_import and "-packages/" in code.co_filename

    message = str(error).strip()[:_LONGEST_TEXT]
    kind = "other"
    if isinstance(error, ModuleNotFoundError) or raised_in == "runpy":
        kind = "module"
    elif isinstance(error, ImportError):
        # Python itself names the module or its file. A program that raises one seldom does.
        kind = "import" if error.name or error.path else "refusal"
    elif isinstance(error, (OSError, AttributeError)) and raised_in == "ctypes":
        kind = "library"
    elif in_package_import and _LINKER_MISSES_FILE in message:
        kind = "library"  # the package has gathered the errors of its attempts in one of its own
    elif isinstance(error, SyntaxError) and os.path.isfile(error.filename or ""):
        kind = "syntax"
    elif _is_absent_subcommand(error):
        kind = "subcommand"
    return {
        "type": type(error).__name__,
        "message": message,
        "kind": kind,
        "in_package_import": in_package_import,
    }


def _is_absent_subcommand(error: BaseException) -> bool:
    """Returns True if the exception is a launcher's, which lacks the program for its argument.

    `jupyter lab` runs `jupyter-lab`. Other programs named in that way, beside the launcher, show
    that it works so. The function that raised must have looked for a program, and must name it.
    """
    places = _places_of(error)
    if len(sys.argv) < 2 or not places or "which" not in places[-1].tb_frame.f_code.co_names:
        return False
    folder, launcher = os.path.split(os.path.abspath(sys.argv[0]))
    program = f"{launcher}-{sys.argv[1]}"
    if program not in str(error) or not os.access(folder, os.R_OK):
        return False
    for place in (folder, *os.get_exec_path()):
        if os.path.exists(os.path.join(place, program)):
            return False
    return any(name.startswith(f"{launcher}-") for name in os.listdir(folder))


def _is_inside_import() -> bool:
    """Returns True if any thread of this process is in the middle of an import."""
    for innermost in sys._current_frames().values():
        frame: Any = innermost
        while frame:
            if frame.f_code.co_filename.startswith("<frozen importlib"):
                return True
            frame = frame.f_back
    return False


def _has_tried_network() -> bool:
    """Returns True if the kernel has found no route for any packet of this container."""
    try:
        with open("/proc/net/snmp") as counters:
            names, values = counters.readline().split(), counters.readline().split()
    except OSError:
        return False
    return dict(zip(names, values)).get("OutNoRoutes", "0") != "0"


def _as_json(fields: "Dict[str, Any]") -> str:
    """Returns texts, flags and numbers as a JSON object, without importing `json`."""
    members = []
    for name, value in fields.items():
        if isinstance(value, str):
            text = value.encode(errors="replace").decode()
            escaped = (f"\\u{ord(c):04x}" if c < " " or c in '"\\' else c for c in text)
            members.append(f'"{name}": "{"".join(escaped)}"')
        else:
            members.append(f'"{name}": {str(value).lower()}')
    return "{" + ", ".join(members) + "}"


def _hand_over() -> None:
    """Leaves sys.path as the image has it, and imports the image's own `sitecustomize`, if any."""
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this_module)


if __name__ == "sitecustomize":
    with open(os.path.join(os.path.dirname(__file__), "token")) as token_file:
        _Reporter(token_file.read()).install()
    _hand_over()
