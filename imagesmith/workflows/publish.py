"""The steps of `keygen`, `publish`, `verify` and `withdraw`."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from imagesmith._util.network import Network
from imagesmith.config.flags import read_archs, read_flag, read_gpus, read_image
from imagesmith.config.git_checkout import hide_from_git
from imagesmith.config.tag_templates import split_destination, tag_template, without_repository
from imagesmith.engine.connect import connect
from imagesmith.engine.interface import Engine
from imagesmith.model.answers import publishing as answers
from imagesmith.model.errors import ImagesmithError, InputError
from imagesmith.model.fleet import archs_of, drivers_by_arch
from imagesmith.model.progress import Progress
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import opened
from imagesmith.pick.rules import Need, against_driver
from imagesmith.publish import keys
from imagesmith.publish.eligibility import Publishable, Refusal, built_names, eligibility_of
from imagesmith.publish.evidence import SignedCertificate, certificate_type
from imagesmith.publish.publisher import Published, Publisher
from imagesmith.publish.trust import Trust
from imagesmith.publish.verify import verify_image
from imagesmith.publish.withdraw import withdraw_image
from imagesmith.store.ledger import Ledger
from imagesmith.store.projects import ProjectImages
from imagesmith.workflows.projects import (
    project_image,
    project_images,
    require_known_matrix,
    require_one_project,
)
from imagesmith.workflows.release_tags import matrix_tags, with_own_tags
from imagesmith.workflows.store import certificate_of, checks_of, open_ledger

# A function is called only if a password is needed, and no variable has one.
Password = str | Callable[[], str | None] | None


@dataclass(frozen=True, kw_only=True)
class PublishRequest:
    """What to publish, where, and with which key. The values are still as the user typed."""

    images: Sequence[str]  # none for the images of `matrix`
    to: str
    tag: Sequence[str]
    key: str | None
    password: Password
    matrix: str | None
    arch: Sequence[str]
    only: Sequence[str]
    dry_run: bool


def keygen(out: Path | None, password: Password) -> answers.KeyPair:
    """Writes a new pair of signing keys, as `out`.key and `out`.pub, or in the state folder."""
    path = out or keys.own_key()
    if path.is_dir():
        raise InputError(f"--out: {path} is a folder.", f"Give a name, such as {path / 'team'}.")
    if path.suffix != ".key":
        path = path.with_name(f"{path.name}.key")
    secret = _get_password(password)
    public_key = keys.generate(path, secret)
    with suppress(OSError):  # the clone may belong to another user
        hide_from_git(path)
    return answers.KeyPair(key=path, public_key=public_key, has_password=bool(secret))


def publish(request: PublishRequest, engine_name: str, progress: Progress) -> answers.Publication:
    """Pushes each certified image with its signed certificate. One that fails stops no other."""
    repository, tags_in_to = split_destination("--to", request.to)
    templates: Sequence[str] = read_flag("tag", tag_template, [*request.tag, *tags_in_to])
    private_key = _load_signing_key(request.key, request.password)
    archs = read_archs(request.arch)
    ledger = open_ledger(progress)
    network = Network.from_host(indexes=False)
    names = [read_image(name) for name in request.images]
    project = None
    if not names:
        project = project_images(request.matrix)
        require_known_matrix(request.matrix, ledger.entries)
        require_one_project(project)
        names = _names_that_match(request.only, built_names(ledger, project, archs))
        templates = templates or matrix_tags(request.matrix, project)
    templates = without_repository(templates, "--to", repository)
    engine = connect(engine_name, network, progress, may_download=False)

    refused, releases_by_tag = [], {}
    for decision in _check_eligibility(engine, names, project, archs, ledger, progress):
        if isinstance(decision, Refusal):
            refused.append(_describe_refusal(decision, exit_code=1))
        else:
            releases_by_tag[decision.tags.immutable] = decision
    # The best comes first, so that a moving tag moves once.
    releases = sorted(releases_by_tag.values(), key=lambda image: image.entry.rank, reverse=True)
    releases = with_own_tags(releases, templates, project, progress)
    published: list[Published] = []
    for release in releases:
        try:
            with opened(repository, network, pushes=not request.dry_run) as registry:
                publisher = Publisher(
                    engine, registry, private_key, progress, request.dry_run, published
                )
                published.append(publisher.publish(release))
            progress.done(release.tags.immutable, "done")
        except ImagesmithError as error:
            refusal = Refusal(release.entry.reference, release.arch, error.finding)
            refused.append(_describe_refusal(refusal, error.exit_code))
            progress.done(release.tags.immutable, "error")
    return answers.Publication(
        dry_run=request.dry_run,
        published=tuple(map(_describe_published, published)),
        refused=tuple(refused),
    )


def verify(
    *, reference: str, arch: Sequence[str], public_keys: Sequence[str], progress: Progress
) -> answers.Verification:
    """Checks that an image in a registry has signed certificates for the GPUs and their drivers."""
    image = Reference.parse(reference.removeprefix("docker://"))
    gpus = read_gpus(arch)
    need = Need(archs_of(gpus), "", drivers=drivers_by_arch(gpus))
    verification = verify_image(image, need.archs, Trust(progress, public_keys))
    findings = list(verification.findings)
    for signed in verification.certificates:
        findings += against_driver(signed.entry, need)
    return answers.Verification(
        verified=not findings,
        reference=verification.pinned,
        certificates=tuple(map(_describe_signed, verification.certificates)),
        findings=tuple(findings),
    )


def withdraw(
    *,
    image: str,
    arch: Sequence[str],
    reason: str,
    dry_run: bool,
    public_keys: Sequence[str],
    engine_name: str,
    progress: Progress,
) -> answers.Withdrawal:
    """Withdraws the image's certificates on this host, and in each registry that has them."""
    name = read_image(image)
    archs = set(read_archs(arch))
    trust = Trust(progress, public_keys)
    connect_to = partial(connect, network=trust.network, progress=progress, may_download=False)
    withdrawal = withdraw_image(name, archs, reason, dry_run, engine_name, trust, connect_to)
    return answers.Withdrawal(
        dry_run=dry_run,
        config_digest=withdrawal.config_digest,
        archs=tuple(map(str, sorted(withdrawal.archs))),
        steps=tuple(withdrawal.steps),
        findings=tuple(error.finding for error in withdrawal.errors),
        exit_code=max((error.exit_code for error in withdrawal.errors), default=0),
    )


def _get_password(password: Password) -> bytes:
    """Returns a key's password: the string, else a variable's value, else the function's answer."""
    if isinstance(password, str):
        return password.encode()
    for name in ("IMAGESMITH_KEY_PASSWORD", "COSIGN_PASSWORD"):
        if name in os.environ:
            return os.fsencode(os.environ[name])
    if password is None:
        return b""
    return (password() or "").encode()


def _load_signing_key(key: str | None, password: Password) -> keys.PrivateKey:
    """Reads the private key that `key` names, else IMAGESMITH_KEY's, else the one `keygen` made."""
    source = key or os.environ.get("IMAGESMITH_KEY")
    if not source and not keys.own_key().exists():
        raise InputError(
            "There is no key to sign with.",
            "Make one with `imagesmith keygen`, or give yours with --key.",
        )
    return keys.read_private(source or str(keys.own_key()), partial(_get_password, password))


def _names_that_match(only: Sequence[str], names: Sequence[str]) -> list[str]:
    """Returns the names whose end matches a glob of --only. With no globs, returns all."""
    globs = read_flag("only", str.strip, only) or ("*",)
    matching = []
    for name in names:
        if any(fnmatchcase(name, f"*{glob}") for glob in globs):
            matching.append(name)
    return matching


def _check_eligibility(
    engine: Engine,
    names: Sequence[str],
    project: ProjectImages | None,
    archs: Sequence[int],
    ledger: Ledger,
    progress: Progress,
) -> list[Publishable | Refusal]:
    """Decides for each image and arch whether it may be published. Raises if there is no image.

    With no `project` the user named the images, so each must be there, and be certified for all
    of `archs`.
    """
    required_archs = archs if project is None else ()
    decisions: list[Publishable | Refusal] = []
    for name in names:
        image = project_image(engine, project, name) if project else engine.image(name)
        if image:
            decisions += eligibility_of(engine, image, name, ledger, required_archs)
        elif project is None:
            message = f"The engine, {engine.name}, has no image {name}."
            raise InputError(message, "See `imagesmith list`.")
        else:
            progress.notice(f"This project's {name} is no longer in {engine.name}, and is skipped.")
    if archs:
        decisions = [decision for decision in decisions if decision.arch in (None, *archs)]
    if not decisions:
        raise InputError(
            "None of the images that were asked for is on this host.",
            "Name an image or its --matrix; `imagesmith list` shows the stored certificates.",
        )
    return decisions


def _describe_published(published: Published) -> answers.PublishedImage:
    """Converts the publisher's record of one image to the API's type."""
    return answers.PublishedImage(
        image=published.release.entry.reference,
        arch=str(published.release.arch),
        name=published.release.tags.moving[0],
        reference=published.pinned,
        tags=tuple(published.tags),
        steps=tuple(published.steps),
        findings=tuple(published.findings),
    )


def _describe_refusal(refusal: Refusal, exit_code: int) -> answers.RefusedImage:
    """Converts the reason why an image was not published to the API's type."""
    arch = str(refusal.arch) if refusal.arch else None
    return answers.RefusedImage(
        image=refusal.reference, arch=arch, findings=(refusal.finding,), exit_code=exit_code
    )


def _describe_signed(signed: SignedCertificate) -> answers.VerifiedCertificate:
    """Converts a signed certificate from a registry to the API's type."""
    return answers.VerifiedCertificate(
        **vars(certificate_of(signed.entry)),
        predicate_type=certificate_type(signed.entry.arch),
        tags=signed.tags.all,
        runtime_ptx=tuple(signed.certificate.runtime_ptx),
        findings=tuple(signed.certificate.findings),
        checks=checks_of(signed.certificate.checks),
        covers=signed.certificate.covers,
        workloads=tuple(signed.certificate.workloads),
    )
