"""Makes Jittor's compile cache one that any host can use.

As published, its cache is tied to the host's name, kernel, CPU and GPUs and to the order in which
the file system lists a folder, and its code is built for the CPU that happened to compile it.
"""

import sys
import sysconfig
from pathlib import Path

from edit import edit

HOME = """def home():
    if os.environ.get("JITTOR_HOME"):  # the user's own home may not be writable
        return os.path.abspath(os.environ["JITTOR_HOME"])
"""
ARCHS = 'os.environ.get("cuda_archs", "").split()'
TARGETS = f"""    cuda_flags = cuda_flags or "".join(
        f" -gencode=arch=compute_{{arch}},code=sm_{{arch}} " for arch in {ARCHS})
"""
DETECT = 'sp.getstatusoutput(f"log_v=0 {sys.executable} -m jittor_utils.query_cuda_cc")'
BEGIN = "    # don't recompile object file in inputs\n"
LIMITS = "".join(
    f"#define NPP_MIN_{kind} {low}\n#define NPP_MAX_{kind} {high}\n"
    for kind, low, high in (
        ("32S", "INT_MIN", "INT_MAX"),
        ("32U", "0U", "UINT_MAX"),
        ("64S", "LLONG_MIN", "LLONG_MAX"),
        ("64U", "0ULL", "ULLONG_MAX"),
    )
)
ORDERED = """
import glob as _glob, os as _os
def _sorted_glob(*args, **options): return sorted(_glob.glob(*args, **options))
def _sorted_list(folder): return sorted(_os.listdir(folder))
def _sorted_walk(top): return sorted((r, d, sorted(f)) for r, d, f in _os.walk(top))
"""
COUNT = "        cudaGetDeviceCount(&count);\n    return count;"
NONE = "        if (cudaGetDeviceCount(&count) != cudaSuccess) count = 0;\n    return count;"


def main() -> None:
    edit(
        "jittor_utils",
        "__init__.py",
        ("def home():\n", HOME, 1),
        ("osv = platform.platform() + platform.node()", 'osv = "linux"', 1),
        ("cpuv = get_cpu_version()", "cpuv = platform.machine()", 1),
    )
    edit(
        "jittor",
        "compiler.py",
        (" -march=native ", " -march=x86-64 ", 1),
        (DETECT, f'(0, " ".join({ARCHS})) if {ARCHS} else {DETECT}', 1),
        (BEGIN, TARGETS + BEGIN, 1),
        ("glob.glob(", "_sorted_glob(", 5),
        ("\nimport glob\n", "\nimport glob" + ORDERED, 1),
    )
    edit(
        "jittor",
        "pyjt_compiler.py",
        ("glob.glob(", "_sorted_glob(", 2),
        ("\nimport glob\n", "\nimport glob" + ORDERED, 1),
    )
    edit(
        "jittor",
        "compile_extern.py",
        ("glob.glob(", "_sorted_glob(", 3),
        ("os.listdir(", "_sorted_list(", 4),
        ("os.walk(", "_sorted_walk(", 5),
        ("\nimport platform\nfrom", "\nimport platform" + ORDERED + "from", 1),
    )
    # With no driver it would count -1 GPUs, try to use them, and abort.
    edit("jittor", "src/misc/cuda_flags.cc", (COUNT, NONE, 1))
    # Its FFT does not compile with GCC 12 and later.
    edit(
        "jittor",
        "extern/cuda/cufft/ops/cufft_fft_op.cc",
        ("<complex>\n", "<complex>\n#include <array>\n", 1),
    )
    # Eight constants are all that it wants of NPP, a library of 150 MB.
    edit(
        "jittor",
        "src/misc/cuda_limits.h",
        ("#include <npp.h>\n", "#include <climits>\n" + LIMITS, 1),
    )

    # Jittor asks this program for Python's headers, and a virtual environment has none.
    config = Path(sys.executable).with_name(f"python3.{sys.version_info[1]}-config")
    config.write_text(
        "#!/bin/sh\ncase $1 in\n"
        f"--includes) echo -I{sysconfig.get_config_var('INCLUDEPY')} ;;\n"
        f"--extension-suffix) echo {sysconfig.get_config_var('EXT_SUFFIX')} ;;\n"
        "*) exit 1 ;;\nesac\n"
    )
    config.chmod(0o755)


if __name__ == "__main__":
    main()
