"""The entry point, and the one place where errors are printed."""

import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from types import ModuleType

from imagesmith import paths
from imagesmith.cli import as_json
from imagesmith.cli.parser import make_parser
from imagesmith.errors import ImagesmithError, as_error
from imagesmith.text import printable, without_tokens

_MODULES = {  # each is imported only if one of its commands runs
    "building": ("build", "certify", "recertify"),
    "diagnosing": ("explain", "doctor"),
    "exporting": ("export", "import"),
    "picking": ("pick", "run"),
    "planning": ("plan", "lock", "render", "wheelhouse", "schema"),
    "publishing": ("keygen", "publish", "verify"),
    "reporting": ("list", "report"),
    "scanning": ("scan",),
    "upkeep": ("init", "clean", "completion"),
    "withdrawing": ("withdraw",),
}


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    wants_json = "--json" in words[: words.index("--") if "--" in words else None]
    parser = make_parser()
    if not words:
        parser.print_help(sys.stderr)
        return 2
    for stream in (sys.stdout, sys.stderr):  # in any locale, and for any name of a file
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    before = {  # these clean up as Ctrl-C does, unless nohup has them ignored
        number: signal.signal(number, signal.default_int_handler)
        for number in (signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        options = parser.parse_args(words)
        module = next(name for name, commands in _MODULES.items() if options.command in commands)
        function = options.command + "_" * (options.command in ("list", "import"))
        run = getattr(_imported(module), function)
        code: int = run(options)
        sys.stdout.flush()
        return code
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ImagesmithError, OSError) as error:
        return _fail(as_error(error), wants_json)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except Exception as error:  # Python's own exit code would mean `failed`
        return _fail(_our_bug(error), wants_json)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _imported(module: str) -> ModuleType:
    """Importing makes many objects that stay, and the collector would walk them again and again."""
    gc.disable()
    try:
        return importlib.import_module(f"imagesmith.cli.{module}")
    finally:
        gc.freeze()
        gc.enable()


def _our_bug(error: Exception) -> ImagesmithError:
    import traceback

    from imagesmith.network import Network

    def masked(text: str) -> str:
        return without_tokens(Network().redact(text))

    log, where = paths.state_dir() / "logs/internal-error.log", ""
    with suppress(OSError):
        paths.write_atomically(log, masked("".join(traceback.format_exception(error))))
        where = f", with {log}"
    message = f"This is a bug in imagesmith: {type(error).__name__}: {masked(str(error))[:300]}"
    return ImagesmithError(message, f"Please report it{where}.", "internal-error")


def _fail(error: ImagesmithError, wants_json: bool) -> int:
    print(printable(f"error: {error.finding.message}\n{error.finding.remedy}"), file=sys.stderr)
    if wants_json:
        as_json.show({"error": asdict(error.finding)})
    return error.exit_code
