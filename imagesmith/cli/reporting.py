"""The commands that show what is on record: list and report."""

import argparse

from imagesmith import paths
from imagesmith.certify.entry import Entry
from imagesmith.certify.ledger import read_ledger
from imagesmith.cli import as_json, tables
from imagesmith.cli.display import Display
from imagesmith.errors import InputError
from imagesmith.facts.archs import parse_arch
from imagesmith.flows import fields, records
from imagesmith.flows.flags import read_flag
from imagesmith.flows.trust import Trust
from imagesmith.matrix.base_image import assume_base
from imagesmith.matrix.load import find_matrix, load_matrix
from imagesmith.matrix.own_files import read_own
from imagesmith.matrix.plan import Plan, make_plan
from imagesmith.platforms import host_platform
from imagesmith.report.model import gather
from imagesmith.report.page import page
from imagesmith.report.summary import summary


def list_(options: argparse.Namespace) -> int:
    archs, ledger = read_flag("arch", parse_arch, options.arch or ()), read_ledger()
    matrix = records.matrix_name(options.matrix) if options.matrix else None
    cut = {e.path for e in ledger.entries if e.verdict == "certified" and not e.is_whole_pass()}
    ledger.damaged += sorted(filter(None, cut))
    with Display() as display:
        records.warn_of_damage(ledger, display)
        remote = [
            signed.entry
            for signed in Trust(display, options.key, options.sources).survey(ledger, archs)
        ]
    entries = [entry for by_arch in ledger.standing(remote).values() for entry in by_arch.values()]
    if options.all:
        entries = [*ledger.entries, *(e for e in entries if e not in ledger.entries)]
    entries = [e for e in entries if (not archs or e.arch in archs) and matrix in (None, e.matrix)]
    entries = [e for e in entries if e.verdict != "certified" or e.path not in cut]
    entries.sort(key=lambda entry: (entry.name, entry.arch, entry.created))

    def places(entry: Entry) -> list[str]:
        key = (entry.config_digest, entry.arch)
        signed = [e.remote or "" for e in remote if (e.config_digest, e.arch) == key]
        return list(dict.fromkeys([*signed, *(found.pinned for found in ledger.published(entry))]))

    if options.json:
        as_json.show({"images": [{**fields.entry(e), "published": places(e)} for e in entries]})
    elif entries:
        rows = [
            (
                e.name,
                e.config_digest[7:19],
                f"sm_{e.arch}",
                e.verdict,
                f"{e.created:%Y-%m-%d %H:%M}",
                e.driver or "-",
                " ".join(pinned.partition("@")[0] for pinned in places(e)),
            )
            for e in entries
        ]
        tables.show_table(
            ("IMAGE", "ID", "ARCH", "VERDICT", "WHEN (UTC)", "DRIVER", "PUBLISHED IN"), rows
        )
    else:
        tables.say("Nothing is on record. `imagesmith build` makes and certifies images.")
    return 0


def report(options: argparse.Namespace) -> int:
    files = {"page": options.out / "index.html", "summary": options.out / "summary.md"}
    if files["page"].exists() and b"Made by imagesmith" not in files["page"].read_bytes():
        raise InputError(
            f"{files['page']} is not a report of imagesmith's.", "Choose another --out."
        )
    ledger, name, plan = read_ledger(), None, None
    with Display() as display:
        records.warn_of_damage(ledger, display)
        remote = Trust(display, options.key, options.sources).survey(ledger)
    if options.matrix:
        name, plan = records.matrix_name(options.matrix), _plan_of(options.matrix)
    gathered = gather(ledger, remote, name, plan)
    paths.write_atomically(files["page"], page(gathered))
    paths.write_atomically(files["summary"], summary(gathered))
    if options.json:
        as_json.show({**{key: str(path) for key, path in files.items()}, "counts": gathered.counts})
    else:
        tables.say("\n".join(map(str, files.values())))
    return 0


def _plan_of(file_or_name: str) -> Plan | None:
    """Only a matrix that names its archs and no base gives the same cells on every host."""
    try:
        path = find_matrix(file_or_name).path
    except InputError:
        return None
    matrix = load_matrix(path)
    if not matrix.arch or (matrix.base and "auto" in matrix.python):
        return None
    base = assume_base(matrix.base, matrix.platform or host_platform())
    return make_plan(matrix, base, own=read_own(matrix, path.parent))
