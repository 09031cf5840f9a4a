"""The entry point, and the one place where errors are printed."""

import gc
import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from imagesmith._util import paths
from imagesmith._util.addresses import masked
from imagesmith._util.text import printable, without_tokens
from imagesmith.cli.output import show_json
from imagesmith.cli.parser import make_parser, parse_command_line, split_at_dashes
from imagesmith.model.errors import ImagesmithError, as_error

# Imports make many objects, which the garbage collector would otherwise walk again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command that the arguments name, and returns its exit code."""
    if arguments is None:
        arguments = sys.argv[1:]
    words = list(arguments)
    if not words:
        make_parser(commands=()).print_help(sys.stderr)
        return 2
    _escape_unprintable_output()
    with _signals_as_interrupts():
        return _run_and_report_errors(words)


def _run_and_report_errors(words: list[str]) -> int:
    """Parses and runs a command line. Prints any error, and returns the exit code."""
    own_words, _workload = split_at_dashes(words)
    wants_json = "--json" in own_words
    try:
        options = parse_command_line(words)
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        exit_code: int = options.run(options)
        sys.stdout.flush()
        return exit_code
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ImagesmithError, OSError) as error:
        return _print_error(as_error(error), wants_json)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except Exception as error:  # Python's own exit code would mean `failed`
        return _print_error(_log_internal_error(error), wants_json)


def _escape_unprintable_output() -> None:
    """Makes stdout and stderr escape what they cannot encode, so that any file name prints."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


@contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """Makes SIGTERM and SIGHUP clean up as Ctrl-C does, unless nohup has them ignored."""
    previous_handlers = {}
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            previous_handlers[number] = signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _log_internal_error(error: Exception) -> ImagesmithError:
    """Writes an unexpected exception's traceback to a log, and returns the error to show."""
    import traceback

    log = paths.state_dir() / "logs/internal-error.log"
    remedy = "Please report it."
    with suppress(OSError):
        paths.write_atomically(log, _hide_secrets("".join(traceback.format_exception(error))))
        remedy = f"Please report it, with {log}."
    cause = _hide_secrets(str(error))[:300]
    message = f"This is a bug in imagesmith: {type(error).__name__}: {cause}"
    return ImagesmithError(message, remedy, "internal-error")


def _hide_secrets(text: str) -> str:
    """Masks the passwords in URLs, and the values of tokens and keys."""
    return without_tokens(masked(text))


def _print_error(error: ImagesmithError, wants_json: bool) -> int:
    """Prints the error on stderr, and as JSON on stdout if wanted. Returns its exit code."""
    print(printable(f"error: {error.finding.message}\n{error.finding.remedy}"), file=sys.stderr)
    if wants_json:
        show_json({"error": error.finding})
    return error.exit_code
