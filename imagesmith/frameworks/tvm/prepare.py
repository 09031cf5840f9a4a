"""Gives TVM's CUDA target the arch in TVM_CUDA_ARCH when none is named and no GPU answers.

TVM would take sm_50, which CUDA 13 cannot compile. If a GPU answers, its arch is still used.
"""

from edit import edit

WITH_IMAGE_ARCH = '''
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
TARGET_CLASS = '@tvm_ffi.register_object("target.Target")\n'
TARGET_INIT_START = "        if isinstance(target, dict | str):\n"
# TVM's compiler uses the current target. Without one it asks the GPU, and ignores a named arch.
BUILD = "    return bf(mod, target)\n"


def main() -> None:
    """Edits the installed TVM, so that it uses the image's arch, and any arch that is named."""
    edit(
        "tvm",
        "target/target.py",
        (TARGET_CLASS, WITH_IMAGE_ARCH.lstrip() + TARGET_CLASS, 1),
        (TARGET_INIT_START, "        target = _with_image_arch(target)\n" + TARGET_INIT_START, 1),
    )
    edit("tvm", "tirx/build.py", (BUILD, "    with target:\n    " + BUILD, 1))


if __name__ == "__main__":
    main()
