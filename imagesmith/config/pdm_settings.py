"""Reads the settings of PDM that steer which packages a project gets, and refuses Rye's."""

from collections.abc import Sequence

from packaging.requirements import Requirement

from imagesmith.config.named_indexes import pdm_indexes
from imagesmith.config.packages import Packages
from imagesmith.config.toml_file import TomlFile
from imagesmith.config.tool_settings import (
    cannot_follow,
    flag_for_each,
    refuse_other_keys,
    uv_setting,
)

_FOLLOWED = ("overrides", "excludes", "allow-prereleases", "exclude-newer", "no-binary")
_RESOLUTION_KEYS = (*_FOLLOWED, "only-binary", "respect-source-order")


def pdm_settings(file: TomlFile, required: Sequence[str]) -> Packages:
    """Returns PDM's sources and rules. `required` names the packages that the project asks for."""
    for key in ("sources", "excluded-dependencies"):
        if file.table("tool", "rye").get(key):
            raise cannot_follow(file, key, "Rye", "Say the same under [tool.uv].")
    resolution = file.table("tool", "pdm", "resolution")
    refuse_other_keys(file, resolution, _RESOLUTION_KEYS, "PDM")
    packages = pdm_indexes(file, required)
    for name, allowed in resolution.get("overrides", {}).items():
        packages += Packages(overrides=(_override(name, allowed),))
    if resolution.get("excludes"):
        packages += uv_setting("exclude-dependencies", resolution["excludes"])
    if resolution.get("allow-prereleases"):
        packages += Packages(uv_flags=("--prerelease=allow",))
    if resolution.get("exclude-newer"):
        packages += Packages(uv_flags=(f"--exclude-newer={resolution['exclude-newer']}",))
    for key in ("no-binary", "only-binary"):
        packages += flag_for_each(key, resolution.get(key, []))
    return packages


def _override(name: str, allowed: str) -> str:
    """Returns the requirement for an override, which is a version, a range or an address."""
    if "://" in allowed:
        allowed = f" @ {allowed}"
    elif allowed[:1].isdigit():
        allowed = f"=={allowed}"
    return str(Requirement(name + allowed))
