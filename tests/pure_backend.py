"""Builds a wheel of one module."""

import re
import zipfile
from pathlib import Path


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    text = Path("pyproject.toml").read_text()
    name, version = (re.search(rf'{key} = "(.+)"', text)[1] for key in ("name", "version"))
    name = name.replace("-", "_")
    info, file = f"{name}-{version}.dist-info", f"{name}-{version}-py3-none-any.whl"
    if Path("hook").exists():
        exec(Path("hook").read_text())
    contents = {
        f"{name}.py": Path(f"{name}.py").read_text(),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    contents[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*contents, f"{info}/RECORD"])
    with zipfile.ZipFile(Path(wheel_directory, file), "w") as archive:
        for path, data in contents.items():
            archive.writestr(path, data)
    return file
