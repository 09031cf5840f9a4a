"""Makes Jittor's compile cache one that any host can use.

As published, its cache is tied to the host's name, kernel, CPU and GPUs and to the order in which
the file system lists a folder, and its code is built for the CPU that happened to compile it.
"""

import sys
import sysconfig
from pathlib import Path

from edit import edit

# The text that the edits look for in Jittor's files, and the text that they put there.
HOME_FROM_VARIABLE = """def home():
    if os.environ.get("JITTOR_HOME"):  # the user's own home may not be writable
        folder = os.environ["JITTOR_HOME"]
        if os.path.isdir(folder) and not os.access(folder, os.W_OK):  # as on a read-only root
            import tempfile
            os.environ["JITTOR_HOME"] = tempfile.mkdtemp(prefix="jittor-")
        return os.path.abspath(os.environ["JITTOR_HOME"])
"""
ARCHS = 'os.environ.get("cuda_archs", "").split()'
GENCODE_FLAGS = f"""    cuda_flags = cuda_flags or "".join(
        f" -gencode=arch=compute_{{arch}},code=sm_{{arch}} " for arch in {ARCHS})
"""
QUERY_GPUS = 'sp.getstatusoutput(f"log_v=0 {sys.executable} -m jittor_utils.query_cuda_cc")'
COMPILE_START = "    # don't recompile object file in inputs\n"
NPP_LIMITS = """\
#define NPP_MIN_32S INT_MIN
#define NPP_MAX_32S INT_MAX
#define NPP_MIN_32U 0U
#define NPP_MAX_32U UINT_MAX
#define NPP_MIN_64S LLONG_MIN
#define NPP_MAX_64S LLONG_MAX
#define NPP_MIN_64U 0ULL
#define NPP_MAX_64U ULLONG_MAX
"""
SORTED_LISTINGS = """
import glob as _glob, os as _os
def _sorted_glob(*args, **options): return sorted(_glob.glob(*args, **options))
def _sorted_list(folder): return sorted(_os.listdir(folder))
def _sorted_walk(top): return sorted((r, d, sorted(f)) for r, d, f in _os.walk(top))
"""
CACHE_COMPILE = "bool cache_compile(string cmd, const string& cache_path_,"
# A mirror of the cache, as on a read-only root, must have the keys of the cache itself.
AT_IMAGE_HOME = """static string at_image_home(string text) {
    const string image_home = "/opt/jittor";
    const char* variable = getenv("JITTOR_HOME");
    const string home = variable ? variable : "";
    if (home.empty() || home == image_home) return text;
    for (size_t i = text.find(home); i != string::npos; i = text.find(home, i + image_home.size()))
        text.replace(i, home.size(), image_home);
    return text;
}

"""
COUNT_GPUS = "        cudaGetDeviceCount(&count);\n    return count;"
COUNT_GPUS_OR_ZERO = (
    "        if (cudaGetDeviceCount(&count) != cudaSuccess) count = 0;\n    return count;"
)


def main() -> None:
    """Edits the installed Jittor, so that it compiles anywhere and its cache suits any host."""
    _make_cache_portable()
    _fix_sources()
    _write_python_config()


def _make_cache_portable() -> None:
    """Makes Jittor's cache independent of its folder, the host, its GPUs and its files' order."""
    edit(
        "jittor_utils",
        "__init__.py",
        ("def home():\n", HOME_FROM_VARIABLE, 1),
        ("osv = platform.platform() + platform.node()", 'osv = "linux"', 1),
        ("cpuv = get_cpu_version()", "cpuv = platform.machine()", 1),
    )
    edit(
        "jittor",
        "compiler.py",
        (" -march=native ", " -march=x86-64 ", 1),
        (QUERY_GPUS, f'(0, " ".join({ARCHS})) if {ARCHS} else {QUERY_GPUS}', 1),
        (COMPILE_START, GENCODE_FLAGS + COMPILE_START, 1),
        ("glob.glob(", "_sorted_glob(", 5),
        ("\nimport glob\n", "\nimport glob" + SORTED_LISTINGS, 1),
    )
    edit(
        "jittor",
        "src/utils/cache_compile.cc",
        (CACHE_COMPILE, AT_IMAGE_HOME + CACHE_COMPILE, 1),
        ("S(hash64(src))", "S(hash64(at_image_home(src)))", 1),
        ('= cmd + "\\n" + cache_key;', '= at_image_home(cmd + "\\n" + cache_key);', 1),
    )
    edit(
        "jittor",
        "pyjt_compiler.py",
        ("glob.glob(", "_sorted_glob(", 2),
        ("\nimport glob\n", "\nimport glob" + SORTED_LISTINGS, 1),
    )
    edit(
        "jittor",
        "compile_extern.py",
        ("glob.glob(", "_sorted_glob(", 3),
        ("os.listdir(", "_sorted_list(", 4),
        ("os.walk(", "_sorted_walk(", 5),
        ("\nimport platform\nfrom", "\nimport platform" + SORTED_LISTINGS + "from", 1),
    )


def _fix_sources() -> None:
    """Edits Jittor's C++ sources, so that they work with no driver, a new GCC and no NPP."""
    # With no driver Jittor would count -1 GPUs, try to use them, and abort.
    edit("jittor", "src/misc/cuda_flags.cc", (COUNT_GPUS, COUNT_GPUS_OR_ZERO, 1))
    # Its FFT does not compile with GCC 12 and later.
    edit(
        "jittor",
        "extern/cuda/cufft/ops/cufft_fft_op.cc",
        ("<complex>\n", "<complex>\n#include <array>\n", 1),
    )
    # Eight constants are all that Jittor needs from NPP, a library of 150 MB.
    edit(
        "jittor",
        "src/misc/cuda_limits.h",
        ("#include <npp.h>\n", "#include <climits>\n" + NPP_LIMITS, 1),
    )


def _write_python_config() -> None:
    """Writes a python3.N-config program beside this Python.

    Jittor asks that program for Python's headers, and a virtual environment does not have it.
    """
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
