"""Certificates captured on an H100 by the tests in tests/gpu."""

import os
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from imagesmith.store.certificate import Certificate, store

FOLDER = Path(__file__).parents[1] / "records"


def captured(name):
    return Certificate.model_validate_json((FOLDER / f"{name}.json").read_text())


def store_record(record="torch", digest=None, days=0, arch=None, version=None, **subject):
    """Stores a captured certificate as though it were for another image, day, arch or release."""
    certificate = captured(record)
    certificate.created = datetime.now(UTC) + timedelta(days=days)
    digest = digest or "sha256:" + os.urandom(32).hex()
    certificate.image = certificate.image.model_copy(
        update={"config_digest": digest, "id": digest, **subject}
    )
    for process in certificate.record.processes:
        if arch and process.gpu:
            process.gpu.arch = arch
        if version and process.versions:
            process.versions.version = version
    certificate.arch = str(arch or certificate.arch)
    if version:
        declared = certificate.image.declared
        certificate.image.declared = replace(declared, releases=((declared.framework, version),))
        certificate.loaded = {n: certificate.record.versions(n) for n in certificate.loaded}
    return certificate, store(certificate)
