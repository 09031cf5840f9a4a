"""Known bugs of releases."""

from collections.abc import Iterator
from dataclasses import dataclass

from imagesmith.compat.tables import bundled, table
from imagesmith.model.finding import Finding


@dataclass(frozen=True)
class Bug:
    id: str
    confirmed: bool
    finding: Finding


@dataclass(frozen=True)
class Suspect(Bug):
    shows_as: tuple[str, ...]
    matched: int  # how many of its conditions hold
    assumed: int  # and how many cannot be checked


def bug_ids() -> list[str]:
    return sorted({row["id"] for row in table("bugs")["bugs"]})


def matching_bugs(framework: str, version: str, cuda: str, arch: int) -> list[Bug]:
    public = version.partition("+")[0]
    bugs: dict[str, Bug] = {}
    for row in table("bugs")["bugs"]:
        axes = {"versions": public, "cuda": cuda, "archs": arch}
        if row["framework"] == framework and all(v in row.get(k, [v]) for k, v in axes.items()):
            verb = "has" if row["confirmed"] else "may have"
            waiver = f" To certify it anyway, pass --waive {row['id']}." if row["confirmed"] else ""
            message = (
                f"{framework} {public} with CUDA {cuda} {verb} a known bug: "
                f"{row['symptom']} ({row['source']})."
            )
            finding = Finding("known-bug", message, row["fix"] + waiver)
            bugs.setdefault(row["id"], Bug(row["id"], row["confirmed"], finding))
    return list(bugs.values())


def suspected_bugs(
    framework: str | None, version: str | None, cuda: str | None, arch: int | None
) -> Iterator[Suspect]:
    """Those that nothing rules out, of a setup that is known only in part."""
    axes = {"versions": version, "cuda": cuda, "archs": arch}
    for row in bundled("bugs")["bugs"]:  # a user's rows name no signs in a log
        fits = [value and value in row[key] for key, value in axes.items() if key in row]
        if framework in (None, row["framework"]) and False not in fits:
            where = [row["framework"], " or ".join(row.get("versions", ()))]
            where += [f"with CUDA {' or '.join(row['cuda'])}"] if "cuda" in row else []
            where += [f"on sm_{arch}" for arch in row.get("archs", ())]
            message = f"In {' '.join(filter(None, where))}, {row['symptom']} ({row['source']})."
            finding, signs = Finding("known-bug", message, row["fix"]), tuple(row["shows_as"])
            matched, assumed = fits.count(True), fits.count(None)
            yield Suspect(row["id"], row["confirmed"], finding, signs, matched, assumed)
