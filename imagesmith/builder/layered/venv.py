"""The few files that make the image's virtual environment."""

import posixpath

from imagesmith._util import paths
from imagesmith.builder.layered.changes import Changes
from imagesmith.builder.steps import SITE_PACKAGES, VENV
from imagesmith.model.versions import series


def make_venv(changes: Changes, python: str, version: str) -> None:
    real = f"/{changes.files.resolve(python)}"
    changes.folder(SITE_PACKAGES)
    changes.link(f"{VENV}/lib/python{series(version)}", "python3")
    changes.link(f"{VENV}/lib64", "lib")
    changes.link(f"{VENV}/bin/python", real)
    for name in ("python3", f"python{series(version)}"):
        changes.link(f"{VENV}/bin/{name}", "python")
    activate = paths.bundled("dockerfiles") / "steps/activate"
    changes.write(f"{VENV}/bin/activate", activate.read_bytes())
    settings = {
        "home": posixpath.dirname(real),
        "implementation": "CPython",
        "version_info": version,
        "include-system-site-packages": "false",
    }
    text = "".join(f"{name} = {value}\n" for name, value in settings.items())
    changes.write(f"{VENV}/pyvenv.cfg", text.encode())
