"""The command that takes a certificate back: withdraw."""

import argparse
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict
from functools import partial

from imagesmith import naming
from imagesmith.certify.keeping import untagging
from imagesmith.certify.ledger import Ledger, forget_publication, note_withdrawal, read_ledger
from imagesmith.cli import as_json, tables
from imagesmith.cli.display import Display
from imagesmith.engine.connect import connect
from imagesmith.engine.interface import Engine, EngineError
from imagesmith.errors import HostError, ImagesmithError, InputError, UnsatisfiableError
from imagesmith.facts.archs import parse_arch
from imagesmith.flows.flags import read_flag, read_image
from imagesmith.flows.trust import Trust
from imagesmith.publish import tags
from imagesmith.publish.evidence import evidence_for, is_removed
from imagesmith.publish.withdrawal import withdraw_from
from imagesmith.registry.client import opened
from imagesmith.registry.reference import Reference, names_a_host
from imagesmith.registry.upload import upload_tag


def withdraw(options: argparse.Namespace) -> int:
    name, ledger = read_image(options.image), read_ledger()
    archs = set(read_flag("arch", parse_arch, options.arch or ()))
    steps: list[str] = []
    errors: list[ImagesmithError] = []
    with Display() as display:
        trust, engine = Trust(display, options.key), None
        reach = partial(connect, network=trust.network, progress=display, may_download=False)
        with suppress(EngineError):  # a registry's copy can be withdrawn without one
            engine = reach(options.engine)
        digest, places, signed_archs = _identify(name, ledger, engine, trust)
        if places and not archs:  # a tag in a registry is for one arch, and a local name may not be
            archs = set(filter(None, [tags.arch_of(name)]))
        passes = [
            e for e in ledger.entries if (e.config_digest, e.verdict) == (digest, "certified")
        ]
        known = {e.arch for e in passes} | signed_archs | ledger.was_withdrawn(digest)
        archs = archs or known
        if not archs or archs - known:
            raise _nothing(name, known)
        steps += [f"record here that it is withdrawn on sm_{arch}" for arch in sorted(archs)]
        passes = [e for e in passes if e.arch in archs]
        holders = {e.engine for e in passes} if options.engine == "auto" else {options.engine}
        with ExitStack() as afterwards:  # the tags go once the withdrawal is on record
            for holder in sorted(holders | ({engine.name} if engine else set())):
                image_id = passes[0].image_id if passes else digest
                try:
                    steps += _untag(afterwards, reach(holder), image_id, archs, options.dry_run)
                except EngineError as error:
                    errors += [_tags_stay(holder, error)] if passes else []
            for arch in () if options.dry_run else sorted(archs):
                note_withdrawal(digest, arch, options.reason)
        published = [
            p for p in ledger.publications if p.config_digest == digest and p.arch in archs
        ]
        for pinned in dict.fromkeys([*places, *(publication.pinned for publication in published)]):
            try:
                for step in _from_registry(pinned, digest, archs, trust, ledger, options.dry_run):
                    steps.append(step)
            except ImagesmithError as error:
                errors.append(error)
    _show(options, digest, archs, steps, errors)
    return max((error.exit_code for error in errors), default=0)


def _show(
    options: argparse.Namespace,
    digest: str,
    archs: set[int],
    steps: list[str],
    errors: list[ImagesmithError],
) -> None:
    findings = [error.finding for error in errors]
    if options.json:
        fields = {
            "config_digest": digest,
            "archs": [str(arch) for arch in sorted(archs)],
            "steps": steps,
        }
        as_json.show(
            {"dry_run": options.dry_run, **fields, "findings": list(map(asdict, findings))}
        )
    else:
        state = "would be withdrawn" if options.dry_run else "withdrawn"
        tables.say(f"{digest[:19]}: {'not yet withdrawn everywhere' if errors else state}", "bold")
        tables.say("\n".join([*(f"  {step}" for step in steps), *tables.finding_lines(findings)]))


def _nothing(name: str, known: set[int]) -> UnsatisfiableError:
    has = f"; it has one for sm_{', sm_'.join(map(str, sorted(known)))}" if known else ""
    return UnsatisfiableError(
        f"{name} has no such certificate to withdraw{has}.",
        "Check --arch and --key. Name an image that another host published as REPO@DIGEST.",
        "no-certificate",
    )


def _identify(
    name: str, ledger: Ledger, engine: Engine | None, trust: Trust
) -> tuple[str, list[str], set[int]]:
    """Its config digest, where the name says that it is published, and the archs signed there."""
    if re.fullmatch(r"(sha256:)?[0-9a-f]{12,64}", name):
        start = f"sha256:{name.removeprefix('sha256:')}"
        for entry in ledger.entries:
            if entry.config_digest.startswith(start) or entry.image_id.startswith(start):
                return entry.config_digest, [], set()
    is_remote = names_a_host(name) and ("@" in name or tags.arch_of(name))
    if not is_remote and engine and (image := engine.image(name)):
        return engine.config_digest(image), [], set()
    if not names_a_host(name):
        raise InputError(
            f"There is no image {name} here.", "Give its id from `imagesmith list`, or REPO@DIGEST."
        )
    reference = Reference.parse(name)
    prefix = None if reference.is_pinned else tags.digest_prefix_of(reference.version)
    with opened(reference, trust.network) as registry:
        manifest = registry.manifest(reference.version)
        # An earlier try may have removed the tag, or somebody may have moved it.
        if prefix and not (manifest and (manifest.config_digest or "")[7:].startswith(prefix)):
            manifest = registry.manifest(upload_tag(prefix))
        if (
            manifest is None
            or is_removed(manifest)
            or not (manifest.config_digest or "").startswith(f"sha256:{prefix or ''}")
        ):
            raise registry.missing()
        pinned = str(reference.at(manifest.digest))
        if not (prefix or reference.is_pinned):
            raise InputError(
                f"{name} is no immutable tag, so a second try could withdraw another image.",
                f"Withdraw {pinned}, which it points to now.",
            )
        signed = evidence_for(registry, manifest, trust.keys_for(pinned, ledger)).valid
        return str(manifest.config_digest), [pinned], set(signed)


def _untag(
    afterwards: ExitStack, engine: Engine, image_id: str, archs: set[int], dry_run: bool
) -> list[str]:
    def is_false(tag: str) -> bool:
        return any(naming.is_certified_tag(tag, arch) for arch in archs)

    image = engine.image(image_id)
    if image and not dry_run:
        afterwards.enter_context(untagging(engine, image, is_false))
    return [f"remove the local tag {tag}" for tag in filter(is_false, image.tags if image else ())]


def _tags_stay(engine: str, error: EngineError) -> HostError:
    remedy = "Start it, and run the command again. If it is gone for good, so are the tags."
    return HostError(f"Its certified tags in {engine} are left. {error}", remedy, "engine-error")


def _from_registry(
    pinned: str, digest: str, archs: set[int], trust: Trust, ledger: Ledger, dry_run: bool
) -> Iterator[str]:
    reference = Reference.parse(pinned)
    with opened(reference, trust.network) as registry:
        manifest, keys = registry.manifest(reference.version), trust.keys_for(pinned, ledger)
        for step in (
            withdraw_from(registry, manifest, archs, keys, ledger, dry_run) if manifest else ()
        ):
            yield f"{step} in {reference.name}"
    for arch in () if dry_run else archs:
        forget_publication(digest, arch, pinned)
