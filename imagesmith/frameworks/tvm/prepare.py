"""Gives TVM's CUDA target the arch in TVM_CUDA_ARCH when none is named and no GPU answers.

TVM would take sm_50, which CUDA 13 cannot compile. A GPU that answers still has the last word.
"""

from edit import edit

DEFAULT = '''
def _with_image_arch(target):
    """Added by imagesmith."""
    import json
    import os

    from tvm.runtime import cuda

    config = target
    if isinstance(target, str):
        try:
            config = json.loads(target)
        except ValueError:
            config = {"kind": str(target).strip()}
    if not isinstance(config, dict | Map) or config.get("kind") != "cuda" or "arch" in config:
        return target
    arch = os.environ.get("TVM_CUDA_ARCH")
    return {**config, "arch": arch} if arch and not cuda().exist else target


'''
CLASS = '@tvm_ffi.register_object("target.Target")\n'
FIRST = "        if isinstance(target, dict | str):\n"
# Its compiler asks for the current target, and without one for the GPU, whatever arch was named.
BUILD = "    return bf(mod, target)\n"


def main() -> None:
    edit(
        "tvm",
        "target/target.py",
        (CLASS, DEFAULT.lstrip() + CLASS, 1),
        (FIRST, "        target = _with_image_arch(target)\n" + FIRST, 1),
    )
    edit("tvm", "tirx/build.py", (BUILD, "    with target:\n    " + BUILD, 1))


if __name__ == "__main__":
    main()
