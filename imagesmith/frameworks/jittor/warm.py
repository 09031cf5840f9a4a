"""Compiles Jittor's core, cuTT and the bindings of the CUDA libraries. That takes no GPU."""

import os
import subprocess
import sys
from pathlib import Path

IMPORT = """
import jittor.compile_extern as parts
assert all([parts.cub_ops, parts.cublas_ops, parts.cudnn_ops, parts.cutt_ops])
"""


def compiled_by_an_import(home: Path) -> object:
    subprocess.run([sys.executable, "-c", IMPORT], check=True)
    return {path: path.stat().st_mtime_ns for path in home.rglob("*.so")}


def main() -> None:
    home = Path(os.environ["JITTOR_HOME"])
    if compiled_by_an_import(home) != compiled_by_an_import(home):
        sys.exit("imagesmith: Jittor compiles itself again at every import.")
    # It takes a lock there and adds kernels, whichever user runs it.
    subprocess.run(["chmod", "-R", "a+rwX", str(home)], check=True)


if __name__ == "__main__":
    main()
