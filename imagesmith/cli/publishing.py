"""The commands that sign, or check signatures: keygen, publish and verify."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase
from typing import Any

from imagesmith.certify.entry import Entry
from imagesmith.certify.ledger import read_ledger
from imagesmith.certify.verdicts import tally
from imagesmith.cli import as_json, tables
from imagesmith.cli.display import Display
from imagesmith.cli.signing import password, signing_key
from imagesmith.errors import ImagesmithError, InputError
from imagesmith.facts.archs import parse_arch
from imagesmith.findings import Finding
from imagesmith.flows import fields, records
from imagesmith.flows.flags import read_flag, read_image
from imagesmith.flows.trust import Trust
from imagesmith.network import Network
from imagesmith.publish import tags
from imagesmith.publish.evidence import Signed, certificate_type, evidence_for, is_removed, why_not
from imagesmith.publish.publisher import Published, Publisher
from imagesmith.publish.release import Refusal, Release, names_in, releases_of
from imagesmith.registry import keys
from imagesmith.registry.client import opened
from imagesmith.registry.reference import Reference


def keygen(options: argparse.Namespace) -> int:
    path = options.out or keys.own_key()
    if path.is_dir():
        raise InputError(f"--out: {path} is a folder.", f"Give a name, such as {path / 'team'}.")
    path = path if path.suffix == ".key" else path.with_name(f"{path.name}.key")
    secret = password("Password for the new key (may be empty): ")
    if secret and secret != password("The same again: "):
        raise InputError("The passwords differ.", "Try again.")
    public = keys.generate(path, secret or b"")
    if options.json:
        as_json.show({"key": str(path), "public_key": str(public), "has_password": bool(secret)})
    else:
        guard = "" if secret else " It has no password."
        tables.say(f"Private key: {path}\n  Keep it secret.{guard}")
        tables.say(f"Public key: {public}\n  Give it to whoever will verify or pick your images.")
    return 0


def publish(options: argparse.Namespace) -> int:
    from imagesmith.engine.connect import connect

    target, key = Reference.of_repository("--to", options.to), signing_key(options.key)
    archs, ledger = read_flag("arch", parse_arch, options.arch or ()), read_ledger()
    network, errors = Network.from_host(indexes=False), []
    done: list[Published] = []
    names = [read_image(name) for name in options.images]
    if not names:
        built = names_in(ledger, records.matrix_name(options.matrix))
        globs = read_flag("only", str.strip, options.only)
        names = [name for name in built if _is_chosen(name, archs, globs)]
    with Display() as display:
        records.warn_of_damage(ledger, display)
        engine = connect(options.engine, network, display, may_download=False)
        chosen: list[Release | Refusal] = []
        for name in names:
            if image := engine.image(name):
                chosen += releases_of(engine, image, name, ledger, archs if options.images else ())
            elif options.images:
                raise InputError(f"{engine.name} has no image {name}.", "See `imagesmith list`.")
            else:
                display.notice(f"{name} is no longer in {engine.name}, and is passed over.")
        chosen = [each for each in chosen if not archs or each.arch in (None, *archs)]
        if not chosen:
            raise InputError(
                "No image here is one that was asked for.",
                "Name an image or its --matrix; `imagesmith list` shows what is on record.",
            )
        releases = {found.tags.immutable: found for found in chosen if isinstance(found, Release)}
        # The best comes first, so that a moving tag moves once.
        for release in sorted(releases.values(), key=lambda found: found.entry.rank, reverse=True):
            try:
                with opened(target, network) as registry:
                    publisher = Publisher(
                        engine, registry, key, ledger, display, options.dry_run, done
                    )
                    done.append(publisher.publish(release))
            except ImagesmithError as error:
                errors.append(
                    (Refusal(release.entry.reference, release.entry.arch, error.finding), error)
                )
            was_done = done and done[-1].release is release
            display.done(release.tags.immutable, "done" if was_done else "error")
    refusals = [found for found in chosen if isinstance(found, Refusal)]
    _show_published(options, done, [*refusals, *(refusal for refusal, _ in errors)])
    return max([1 if refusals else 0, *(error.exit_code for _, error in errors)])


def _is_chosen(name: str, archs: Sequence[int], globs: Sequence[str]) -> bool:
    """Of a matrix's images, --arch leaves out those for other archs, and refuses none."""
    own = {int(arch) for arch in re.findall(r"-sm(\d+)(?=-sm|$)", name)}
    matches = any(fnmatchcase(name, f"*{glob}") for glob in globs or ["*"])
    return matches and bool(not archs or own & set(archs))


def _show_published(
    options: argparse.Namespace, done: list[Published], refusals: list[Refusal]
) -> None:
    if options.json:
        published = [
            {
                "image": each.release.entry.reference,
                "arch": str(each.release.entry.arch),
                "reference": each.pinned,
                "tags": each.tags,
                "steps": each.steps,
            }
            for each in done
        ]
        refused = [
            {"image": r.reference, "arch": r.arch and str(r.arch), "findings": [asdict(r.finding)]}
            for r in refusals
        ]
        as_json.show({"dry_run": options.dry_run, "published": published, "refused": refused})
        return
    for each in done:
        state = "would be published" if options.dry_run else "published"
        tables.say(
            f"{each.release.tags.moving[0]}: {state if each.steps else 'already published'}", "bold"
        )
        lines = each.steps if options.dry_run else [f"tags: {' '.join(each.tags)}"]
        tables.say("\n".join(f"  {line}" for line in filter(None, [each.pinned, *lines])))
    for refusal in refusals:
        where = f" on sm_{refusal.arch}" if refusal.arch else ""
        tables.say(f"{refusal.reference}{where}: not published", "bold red")
        tables.say("\n".join(tables.finding_lines([refusal.finding])))


def verify(options: argparse.Namespace) -> int:
    reference = Reference.parse(options.reference.removeprefix("docker://"))
    claimed = () if reference.is_pinned else filter(None, [tags.arch_of(reference.version)])
    archs = read_flag("arch", parse_arch, options.arch or ()) or tuple(claimed)
    with Display() as display:
        trust = Trust(display, options.key)
        trusted = trust.keys
        with opened(reference, trust.network) as registry:
            manifest = registry.manifest(reference.version)
            found = (
                evidence_for(registry, manifest, trusted)
                if manifest and not is_removed(manifest)
                else None
            )
    signed, against = (
        [],
        [
            Finding(
                "no-certificate",
                f"There is no image {reference}.",
                "Check the name; it may have been withdrawn.",
            )
        ],
    )
    if found:
        signed = [found.valid[arch] for arch in archs or sorted(found.valid) if arch in found.valid]
        lacking: list[int | None] = [arch for arch in archs if arch not in found.valid]
        against = [why_not(found, arch) for arch in lacking or ([] if signed else [None])]
        against += [finding for each in signed for finding in _overtaken(each, reference)]
    pinned = str(reference.at(manifest.digest)) if manifest and found else None
    if options.json:
        certificates = [_certificate_json(each) for each in signed]
        findings = [asdict(finding) for finding in against]
        as_json.show(
            {
                "verified": not against,
                "reference": pinned,
                "certificates": certificates,
                "findings": findings,
            }
        )
    else:
        tables.say(
            f"{'Not verified' if against else 'Verified'}: {pinned or reference}",
            "bold red" if against else "bold green",
        )
        for line in (
            tables.finding_lines(against)
            if against
            else (line for each in signed for line in _describe(each))
        ):
            tables.say(line)
    return 1 if against else 0


def _overtaken(signed: Signed, reference: Reference) -> list[Finding]:
    """What a good signature does not rule out: a swap of tags, and a bug that was found since."""
    entry = signed.entry
    found = entry.blocking_bugs
    prefix = None if reference.is_pinned else tags.digest_prefix_of(reference.version)
    is_ours = not reference.is_pinned and tags.arch_of(reference.version) == entry.arch
    if prefix and not entry.config_digest.startswith(f"sha256:{prefix}"):
        message = f"The tag is that of another image; this one is {signed.tags.immutable}."
        found.append(Finding("wrong-digest", message, "Do not use this tag; ask its publisher."))
    elif is_ours and reference.version not in signed.tags.all:
        message = f"The publisher did not give it this tag; it is {signed.tags.immutable}."
        found.append(
            Finding("wrong-tag", message, "If that is the image you want, verify it by digest.")
        )
    return found


def _certificate_json(signed: Signed) -> dict[str, Any]:
    return {
        **fields.entry(signed.entry),
        "predicate_type": certificate_type(signed.entry.arch),
        "tags": signed.tags.all,
        "runtime_ptx": signed.certificate.runtime_ptx,
        "findings": [asdict(finding) for finding in signed.certificate.findings],
        "checks": [asdict(check) for check in signed.certificate.checks],
    }


def _describe(signed: Signed) -> list[str]:
    entry, certificate = signed.entry, signed.certificate
    needs = (
        f"L4T {entry.l4t}" if entry.l4t else f"driver {entry.driver_floor or 'unknown'} or later"
    )
    lines = [
        f"\n{entry.name}: certified on sm_{entry.arch}",
        f"  holds: {_contents(entry)}",
        f"  tested: {entry.created:%Y-%m-%d %H:%M} UTC on {entry.gpu}, driver {entry.driver}",
        f"  checks: {tally(certificate.checks)}",
        f"  runs on: {entry.platform}, {needs}",
    ]
    return [*lines, *tables.finding_lines(certificate.findings)]


def _contents(entry: Entry) -> str:
    frameworks = (
        f"{name} {version} with CUDA {cuda}" for name, (version, cuda) in entry.frameworks.items()
    )
    return ", ".join([*frameworks, *([f"Python {entry.python}"] if entry.python else [])])
