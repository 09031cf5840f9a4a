"""A CycloneDX list of an image's locked packages, from the lock files that the image holds."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from imagesmith.engine.interface import Engine
from imagesmith.model.labels import BASE_DIGEST_LABEL, BASE_NAME_LABEL, CELL_LABEL
from imagesmith.oci.image import Image
from imagesmith.oci.reference import Reference

_PLACES = ("/opt/locks", "/opt/python/packages.sha256", "/opt/nvcc/packages.sha256")
_WHEEL = re.compile(r"^([\w.-]+)==(\S+)((?: \\\n +--hash=sha256:[0-9a-f]{64})+)", re.MULTILINE)
_COMMIT = re.compile(r"^([\w.-]+)==(\S+) # commit ([0-9a-f]+)$", re.MULTILINE)
_DEB = re.compile(r"^([a-z0-9][a-z0-9+.-]*)(?::\w+)?=([\w.+:~-]+)$", re.MULTILINE)
_CONDA = re.compile(
    r"^([0-9a-f]{64})  ([\w-]+)/(\S+)-(\S+)-(\S+?)\.(?:conda|tar\.bz2)$", re.MULTILINE
)


def sbom_of(engine: Engine, image: Image, name: str) -> dict[str, Any] | None:
    """None for an image that imagesmith did not lock."""
    if CELL_LABEL not in image.labels or (image.origin and image.origin.axes.own_dockerfile):
        return None
    files = engine.read_files(image, _PLACES)
    if any(path.endswith(".debs") for path in files):
        files |= engine.read_files(image, ["/usr/lib/os-release"])
    return describe(name, files, image.labels)


def describe(
    name: str, files: Mapping[str, bytes], labels: Mapping[str, str] = {}
) -> dict[str, Any] | None:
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
    for package, version, commit in _COMMIT.findall(text):
        component = _component(package, version, f"pkg:pypi/{package}@{quote(version)}", "")
        components.append(component | {"pedigree": {"commits": [{"uid": commit}]}})
    system = next(iter(re.findall(r'^ID="?(\w+)', text, re.MULTILINE)), "debian")
    for package, version in _DEB.findall(text):
        components.append(
            _component(package, version, f"pkg:deb/{system}/{quote(package)}@{quote(version)}", "")
        )
    if not components:
        return None
    components += _base(labels)
    by_purl = {component["purl"]: component for component in components}
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {"component": {"type": "container", "name": name}},
        "components": [by_purl[purl] for purl in sorted(by_purl)],
    }


def _base(labels: Mapping[str, str]) -> list[dict[str, Any]]:
    name, _, digest = labels.get(BASE_NAME_LABEL, "").partition("@")
    if not (digest := digest or labels.get(BASE_DIGEST_LABEL, "")):
        return []
    base = Reference.parse(name)
    purl = (
        f"pkg:oci/{base.repository.rpartition('/')[2]}@{quote(digest)}?repository_url={base.name}"
    )
    return [_component(name, digest, purl, digest) | {"type": "container"}]


def _component(name: str, version: str, purl: str, hashes: str) -> dict[str, Any]:
    return {
        "type": "library",
        "bom-ref": purl,
        "name": name,
        "version": version,
        "purl": purl,
        "hashes": [{"alg": "SHA-256", "content": h} for h in re.findall("[0-9a-f]{64}", hashes)],
    }
