"""A CycloneDX list of an image's locked packages, from the lock files that the image holds."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from imagesmith.engine.interface import Engine
from imagesmith.model.labels import CELL_LABEL
from imagesmith.oci.image import Image

_PLACES = ("/opt/locks", "/opt/python/packages.sha256", "/opt/nvcc/packages.sha256")
_WHEEL = re.compile(r"^([\w.-]+)==(\S+)((?: \\\n +--hash=sha256:[0-9a-f]{64})+)", re.MULTILINE)
_CONDA = re.compile(
    r"^([0-9a-f]{64})  ([\w-]+)/(\S+)-(\S+)-(\S+?)\.(?:conda|tar\.bz2)$", re.MULTILINE
)


def sbom_of(engine: Engine, image: Image, name: str) -> dict[str, Any] | None:
    """None for an image that imagesmith did not lock."""
    return describe(name, engine.read_files(image, _PLACES)) if CELL_LABEL in image.labels else None


def describe(name: str, files: Mapping[str, bytes]) -> dict[str, Any] | None:
    """It has no date or serial number, so that the same image gives the same bytes."""
    text = b"\n".join(files.values()).decode(errors="replace")
    components = [
        _component(package, version, f"pkg:pypi/{package}@{quote(version)}", hashes)
        for package, version, hashes in _WHEEL.findall(text)
    ]
    for digest, subdir, package, version, build in _CONDA.findall(text):
        where = f"build={quote(build)}&channel=conda-forge&subdir={subdir}"
        purl = f"pkg:conda/{package}@{quote(version)}?{where}"
        components.append(_component(package, version, purl, digest))
    if not components:
        return None
    by_purl = {component["purl"]: component for component in components}
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {"component": {"type": "container", "name": name}},
        "components": [by_purl[purl] for purl in sorted(by_purl)],
    }


def _component(name: str, version: str, purl: str, hashes: str) -> dict[str, Any]:
    return {
        "type": "library",
        "bom-ref": purl,
        "name": name,
        "version": version,
        "purl": purl,
        "hashes": [{"alg": "SHA-256", "content": h} for h in re.findall("[0-9a-f]{64}", hashes)],
    }
