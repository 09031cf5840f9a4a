"""Sorts uv's settings by what imagesmith does with them, and refuses the rest."""

import re
import subprocess
from collections.abc import Collection
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from imagesmith._util import scratch
from imagesmith.config.packages import Packages
from imagesmith.config.toml_file import TomlFile
from imagesmith.config.tool_settings import as_toml, cannot_follow

# These go as they are to the uv that resolves.
LEFT_TO_UV = (
    "exclude-dependencies",
    "exclude-newer-package",
    "resolution",
    "prerelease-package",
    "fork-strategy",
    "upgrade-package",
)
_FOLLOWED = """
    build-constraint-dependencies config-settings config-settings-package constraint-dependencies
    default-groups dependency-metadata exclude-newer extra-build-dependencies extra-build-variables
    extra-index-url find-links index index-strategy index-url no-binary no-binary-package no-build
    no-build-package no-index no-sources no-sources-package only-binary override-dependencies
    package pip prerelease sources torch-backend workspace allow-insecure-host
"""
# These only make uv refuse a machine, or a choice of extras.
_ONLY_LIMITS = "conflicts dependency-groups environments required-environments required-version"
# A build sees the image's packages in any case, and the `dev` group stays out.
_ALWAYS_SO = "no-build-isolation no-build-isolation-package dev-dependencies verify-hashes"
_ABOUT_THE_HOST = """
    add-bounds audit build-backend cache-dir cache-keys check-url compile-bytecode
    concurrent-builds concurrent-downloads concurrent-installs http-proxy https-proxy
    keyring-provider link-mode managed native-tls no-cache no-proxy offline preview
    preview-features publish-url pypy-install-mirror python-downloads python-downloads-json-url
    python-install-mirror python-preference reinstall reinstall-package system-certs tls-ca-store
    trusted-publishing upgrade break-system-packages prefix python strict system target
"""
_ABOUT_COMPILED_FILES = """
    allow-empty-requirements annotation-style custom-compile-command emit-build-options
    emit-find-links emit-index-annotation emit-index-url emit-marker-expression generate-hashes
    no-annotate no-emit-package no-header no-strip-extras no-strip-markers output-file
    python-platform python-version universal
"""
_WITHOUT_EFFECT = f"{_ONLY_LIMITS} {_ALWAYS_SO} {_ABOUT_THE_HOST} {_ABOUT_COMPILED_FILES}"
_KNOWN = set(LEFT_TO_UV) | set(f"{_FOLLOWED} {_WITHOUT_EFFECT}".split())


def check_keys(file: TomlFile, settings: Any, keys_of_pip: Collection[str]) -> Packages:
    """Refuses a setting that uv would follow and imagesmith does not.

    A key that uv does not know either is passed over with a notice, as uv does.
    `keys_of_pip` are those that stood in the `pip` table.
    """
    notices = []
    for key, value in settings.items():
        if key in _KNOWN or value in (False, [], {}):
            continue
        prefix = "pip." if key in keys_of_pip else ""
        if _uv_knows(f"{prefix}{as_toml(key)} = {as_toml(value)}"):
            raise cannot_follow(file, key, "uv")
        notices.append(f"{file.place_of_key(key)}: uv has no setting `{key}`, so it is not used.")
    return Packages(notices=tuple(notices))


def _uv_knows(line: str) -> bool:
    """Returns False if the installed uv says that a line of a uv.toml has an unknown key."""
    with scratch.scratch_dir() as folder:
        Path(folder, "uv.toml").write_text(line, "utf-8")
        command = [find_uv_bin(), "--config-file=uv.toml", "--no-cache", "cache", "dir"]
        process = subprocess.run(command, cwd=folder, env={}, capture_output=True, text=True)
    return not re.search("unknown (setting|field)", process.stderr)
