"""Compiles Jittor's core, cuTT and the bindings of the CUDA libraries. That takes no GPU."""

import os
import subprocess
import sys
from pathlib import Path

IMPORT = """
import jittor.compile_extern as parts
assert all([parts.cub_ops, parts.cublas_ops, parts.cudnn_ops, parts.cutt_ops])
"""


def import_and_list_cache(home: Path) -> object:
    """Imports Jittor in a new process, and returns the time of each library in its cache."""
    subprocess.run([sys.executable, "-c", IMPORT], check=True)
    return {path: path.stat().st_mtime_ns for path in home.rglob("*.so")}


def main() -> None:
    """Fills Jittor's cache, checks that a second import reuses it, and lets any user write it."""
    home = Path(os.environ["JITTOR_HOME"])
    after_first_import = import_and_list_cache(home)
    after_second_import = import_and_list_cache(home)
    if after_first_import != after_second_import:
        sys.exit("imagesmith: Jittor compiles itself again at every import.")
    # Jittor takes a lock there and adds kernels, whichever user runs it.
    subprocess.run(["chmod", "-R", "a+rwX", str(home)], check=True)


if __name__ == "__main__":
    main()
