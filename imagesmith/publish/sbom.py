"""Makes an SBOM: a CycloneDX list of the packages in an image's lock files, and of dpkg's."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from imagesmith.config.conda_request import CONDA_FORGE, UNNAMED
from imagesmith.engine.interface import Engine
from imagesmith.model.image_models import MODEL_CHECKSUMS
from imagesmith.model.labels import BASE_DIGEST_LABEL, BASE_NAME_LABEL, CELL_LABEL, VERSION_LABEL
from imagesmith.oci.image import Image
from imagesmith.oci.reference import Reference
from imagesmith.publish.sbom_models import model_components

_LOCK_FILES = ("/opt/locks", "/opt/python/packages.sha256", "/opt/nvcc/packages.sha256")
_OS_RELEASE = "/usr/lib/os-release"
_DPKG_STATUS = "/var/lib/dpkg/status"
_WHEEL = re.compile(r"^([\w.-]+)==(\S+)((?: \\\n +--hash=sha256:[0-9a-f]{64})+)", re.MULTILINE)
_COMMIT = re.compile(r"^([\w.-]+)==(\S+) # commit ([0-9a-f]+)$", re.MULTILINE)
_DPKG_FIELD = re.compile(r"^(Package|Status|Version|Architecture|Source): (.*)$", re.MULTILINE)
_CONDA = re.compile(
    r"^([0-9a-f]{64})  (?:(\S+)/)?([\w-]+)/(\S+)-(\S+)-(\S+?)\.(?:conda|tar\.bz2)$", re.MULTILINE
)


def sbom_of(engine: Engine, image: Image, name: str) -> dict[str, Any] | None:
    """Returns the image's CycloneDX SBOM, or None if imagesmith did not lock its packages."""
    if CELL_LABEL not in image.labels:
        return None
    if image.origin and image.origin.axes.own_dockerfile:
        return None
    files = engine.read_files(image, [*_LOCK_FILES, _OS_RELEASE, _DPKG_STATUS])
    return _sbom_from_lock_files(name, files, image.labels)


def _sbom_from_lock_files(
    name: str, files: Mapping[str, bytes], labels: Mapping[str, str]
) -> dict[str, Any] | None:
    """Returns the SBOM for the contents of an image's lock files, or None if they list nothing.

    The SBOM has no date or serial number, so that the same image always gives the same bytes.
    """
    files = dict(files)
    model_checksums = files.pop(MODEL_CHECKSUMS, b"").decode(errors="replace")
    locks = [data for path, data in files.items() if path.startswith(_LOCK_FILES)]
    text = b"\n".join(locks).decode(errors="replace")
    components = _python_components(text) + _conda_components(text) + _system_components(files)
    components += model_components(labels, model_checksums)
    if not components:
        return None
    if base := _base_component(labels):
        components.append(base)
    by_reference = {component["bom-ref"]: component for component in components}
    subject = {"type": "container", "name": name}
    if version := labels.get(VERSION_LABEL):
        subject["version"] = version
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {"component": subject},
        "components": [by_reference[reference] for reference in sorted(by_reference)],
    }


def _python_components(text: str) -> list[dict[str, Any]]:
    """Returns a component for each Python package that the text pins by hash or by commit."""
    components = []
    for package, version, hashes in _WHEEL.findall(text):
        purl = f"pkg:pypi/{package}@{quote(version)}"
        components.append(_component(package, version, purl, hashes))
    for package, version, commit in _COMMIT.findall(text):
        component = _component(package, version, f"pkg:pypi/{package}@{quote(version)}", "")
        components.append(component | {"pedigree": {"commits": [{"uid": commit}]}})
    return components


def _conda_components(text: str) -> list[dict[str, Any]]:
    """Returns a component for each conda package whose checksum is in the text."""
    components = []
    for digest, channel, subdir, package, version, build in _CONDA.findall(text):
        qualifiers = f"build={quote(build)}"
        if not channel.startswith(UNNAMED):
            qualifiers += f"&channel={channel or CONDA_FORGE}"
        qualifiers += f"&subdir={subdir}"
        purl = f"pkg:conda/{package}@{quote(version)}?{qualifiers}"
        components.append(_component(package, version, purl, digest))
    return components


def _system_components(files: Mapping[str, bytes]) -> list[dict[str, Any]]:
    """Returns a component for the distribution, and one for each package that dpkg has installed.

    A vulnerability scanner looks a package up by the distribution's release and the source package.
    """
    os_release = files.get(_OS_RELEASE, b"").decode(errors="replace")
    settings = dict(re.findall(r'^(ID|VERSION_ID)="?([\w.-]+)', os_release, re.MULTILINE))
    system, release = settings.get("ID", "debian"), settings.get("VERSION_ID", "unstable")
    components = []
    for paragraph in files.get(_DPKG_STATUS, b"").decode(errors="replace").split("\n\n"):
        fields = dict(_DPKG_FIELD.findall(paragraph))
        if not fields.get("Status", "").endswith(" installed"):
            continue
        package, version = fields.get("Package", ""), fields.get("Version", "")
        purl = f"pkg:deb/{system}/{quote(package)}@{quote(version)}"
        purl += f"?arch={fields.get('Architecture', 'all')}&distro={system}-{release}"
        if "Source" in fields:  # NAME, or NAME (VERSION)
            purl += "&upstream=" + quote(fields["Source"].replace(" (", "@").rstrip(")"))
        components.append(_component(package, version, purl, ""))
    if components:
        distribution = {"type": "operating-system", "name": system, "version": release}
        components.append(distribution | {"bom-ref": f"os:{system}@{release}"})
    return components


def _base_component(labels: Mapping[str, str]) -> dict[str, Any] | None:
    """Returns a component for the base image, or None if the labels do not give its digest."""
    name, _, digest = labels.get(BASE_NAME_LABEL, "").partition("@")
    digest = digest or labels.get(BASE_DIGEST_LABEL, "")
    if not digest:
        return None
    base = Reference.parse(name)
    short_name = base.repository.rpartition("/")[2]
    purl = f"pkg:oci/{short_name}@{quote(digest)}?repository_url={base.name}"
    return _component(name, digest, purl, digest) | {"type": "container"}


def _component(name: str, version: str, purl: str, hashes: str) -> dict[str, Any]:
    """Returns a CycloneDX component. `hashes` is any text with the SHA-256 of its files in it."""
    digests = re.findall("[0-9a-f]{64}", hashes)
    return {
        "type": "library",
        "bom-ref": purl,
        "name": name,
        "version": version,
        "purl": purl,
        "hashes": [{"alg": "SHA-256", "content": digest} for digest in digests],
    }
