"""Adds a user's rows to a bundled table. Where both have a value, the bundled value wins. Pure."""

from typing import Any

from imagesmith.compat.user.values import BadFactError
from imagesmith.model.versions import numbers

Table = dict[str, Any]


def merged(name: str, bundled: Table, added: Table) -> Table:
    """Returns the bundled table of this name, together with the rows that the user added."""
    merge_by_table = {
        "archs": _merge_archs,
        "bugs": _merge_bugs,
        "cudnn": _merge_cudnn,
        "toolkits": _merge_toolkits,
    }
    merge = merge_by_table.get(name, _merge_releases)  # any other name is a framework's
    return merge(bundled, added)


def _merge_releases(bundled: Table, added: Table) -> Table:
    """Returns a framework's data with the user's releases added, and one row for each version."""
    row_by_version = {}
    for row in bundled["releases"]:
        for version in row["versions"]:
            row_by_version[version] = row
    for row in added["releases"]:
        for version in row["versions"]:
            if version in row_by_version:
                row_by_version[version] = _merge_builds(row_by_version[version], row)
            else:
                row_by_version[version] = row
    releases = [row | {"versions": [version]} for version, row in row_by_version.items()]
    return bundled | {"releases": releases}


def _merge_builds(bundled_release: Table, added_release: Table) -> Table:
    """Returns a bundled release with the user's builds for other CUDA versions, as unconfirmed."""
    if "builds" not in bundled_release:
        return bundled_release
    bundled_cudas = {build["cuda"] for build in bundled_release["builds"]}
    new_builds = []
    for build in added_release["builds"]:
        if build["cuda"] not in bundled_cudas:
            new_builds.append(build | {"unconfirmed": True})
    return bundled_release | {"builds": new_builds + bundled_release["builds"]}


def _merge_toolkits(bundled: Table, added: Table) -> Table:
    """Returns each section of toolkits.toml with the user's rows added, oldest first."""
    return {section: _oldest_first(added[section] | rows) for section, rows in bundled.items()}


def _merge_cudnn(bundled: Table, added: Table) -> Table:
    """Returns the table of cuDNN series with the user's rows added, oldest first.

    A row holds for later releases too, so it must not bring back an arch that an earlier bundled
    series dropped. The row's `oldest_arch` is raised where it would.
    """
    new_rows = {}
    for series, row in added.items():
        oldest_arch = row.get("oldest_arch", 0)
        for bundled_series, bundled_row in bundled.items():
            if numbers(bundled_series) < numbers(series):
                oldest_arch = max(oldest_arch, bundled_row.get("oldest_arch", 0))
        new_rows[series] = row | {"oldest_arch": oldest_arch}
    return _oldest_first(new_rows | bundled)


def _merge_archs(bundled: Table, added: Table) -> Table:
    """Returns the table of archs with the user's archs and GPU names added, oldest first.

    The user's names go under `added_gpus`, so that they are tried after all bundled names.
    """
    rows = dict(bundled)
    for arch, row in added.items():
        if arch not in bundled:
            if "first" not in row:
                problem = f"{arch}: the key 'first' is missing"
                remedy = "Add the first CUDA version that compiles for this arch."
                raise BadFactError(problem, remedy)
            rows[arch] = row | {"gpus": []}
        rows[arch] = rows[arch] | {"added_gpus": row["gpus"]}
    return _oldest_first(rows)


def _merge_bugs(bundled: Table, added: Table) -> Table:
    """Returns the bundled bugs and the user's bugs, with the confirmed ones first.

    Of the rows with the same id the first match counts, so a confirmed row must come first.
    """
    rows = bundled["bugs"] + added["bugs"]
    return {"bugs": sorted(rows, key=lambda row: not row["confirmed"])}


def _oldest_first(rows: Table) -> Table:
    """Returns the rows sorted by their keys, which are version numbers."""
    return {key: rows[key] for key in sorted(rows, key=numbers)}
