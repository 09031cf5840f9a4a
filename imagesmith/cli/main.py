"""The entry point, and the one place where errors are printed."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from imagesmith._util import paths
from imagesmith._util.addresses import masked
from imagesmith._util.text import printable, without_tokens
from imagesmith.cli.output import show_json
from imagesmith.cli.parser import make_parser, require_command
from imagesmith.model.errors import ImagesmithError, as_error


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
        require_command(words[0])
        options = parser.parse_args(words)
        gc.set_threshold(50_000)  # imports make many objects, which it would walk again and again
        code: int = options.run(options)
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


def _our_bug(error: Exception) -> ImagesmithError:
    import traceback

    def hidden(text: str) -> str:
        return without_tokens(masked(text))

    log, where = paths.state_dir() / "logs/internal-error.log", ""
    with suppress(OSError):
        paths.write_atomically(log, hidden("".join(traceback.format_exception(error))))
        where = f", with {log}"
    message = f"This is a bug in imagesmith: {type(error).__name__}: {hidden(str(error))[:300]}"
    return ImagesmithError(message, f"Please report it{where}.", "internal-error")


def _fail(error: ImagesmithError, wants_json: bool) -> int:
    print(printable(f"error: {error.finding.message}\n{error.finding.remedy}"), file=sys.stderr)
    if wants_json:
        show_json({"error": error.finding})
    return error.exit_code
