"""`keygen`, `publish`, `verify` and `withdraw`."""

import os
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial

from imagesmith._util.network import Network
from imagesmith.config.flags import read_archs, read_flag, read_gpus, read_image
from imagesmith.engine.connect import connect
from imagesmith.engine.interface import Engine
from imagesmith.model import answers
from imagesmith.model.errors import ImagesmithError, InputError
from imagesmith.model.fleet import archs_of, drivers_by_arch
from imagesmith.model.progress import Progress
from imagesmith.oci.reference import Reference
from imagesmith.oci.registry import opened
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Files, Words, command, engine_name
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
from imagesmith.workflows.projects import project_image, project_images, require_one_project
from imagesmith.workflows.store import certificate_of, checks_of, open_ledger

# A function is called only if a password is needed, and no variable has one.
Password = str | Callable[[], str | None] | None


@command
def keygen(*, out: File | None = None, password: Password = None) -> answers.KeyPair:
    """Makes a pair of signing keys, which cosign reads too."""
    path = arguments.file("out", out) if out else keys.own_key()
    if path.is_dir():
        raise InputError(f"--out: {path} is a folder.", f"Give a name, such as {path / 'team'}.")
    if path.suffix != ".key":
        path = path.with_name(f"{path.name}.key")
    secret = _password(password)
    public = keys.generate(path, secret)
    return answers.KeyPair(key=path, public_key=public, has_password=bool(secret))


@command
def publish(
    images: Words = None,
    *,
    to: str,
    key: File | None = None,
    password: Password = None,
    matrix: File | None = None,
    arch: Words = None,
    only: Words = None,
    dry_run: bool = False,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Publication:
    """Pushes certified images with signed certificates. The default images are the matrix's."""
    target = Reference.of_repository("--to", arguments.word("to", to))
    private, progress = _signing_key(key, password), progress or Progress()
    archs, ledger = read_archs(arguments.words("arch", arch)), open_ledger(progress)
    network = Network.from_host(indexes=False)
    names = [read_image(name) for name in arguments.words("images", images)]
    project = None
    if not names:
        project = project_images(arguments.word("matrix", matrix) if matrix else None)
        require_one_project(project)
        globs = read_flag("only", str.strip, arguments.words("only", only)) or ("*",)
        built = built_names(ledger, project, archs)
        names = [name for name in built if any(fnmatchcase(name, f"*{glob}") for glob in globs)]
    local = connect(engine_name(engine), network, progress, may_download=False)
    chosen = _choose(local, names, project, archs, ledger, progress)

    done: list[Published] = []
    refused = [_refused(each, exit_code=1) for each in chosen if isinstance(each, Refusal)]
    by_tag = {each.tags.immutable: each for each in chosen if isinstance(each, Publishable)}
    # The best comes first, so that a moving tag moves once.
    for each in sorted(by_tag.values(), key=lambda found: found.entry.rank, reverse=True):
        try:
            with opened(target, network, pushes=not dry_run) as registry:
                publisher = Publisher(local, registry, private, progress, dry_run, done)
                done.append(publisher.publish(each))
            progress.done(each.tags.immutable, "done")
        except ImagesmithError as error:
            refusal = Refusal(each.entry.reference, each.arch, error.finding)
            refused.append(_refused(refusal, error.exit_code))
            progress.done(each.tags.immutable, "error")
    return answers.Publication(
        dry_run=dry_run, published=tuple(map(_published, done)), refused=tuple(refused)
    )


@command
def verify(
    reference: str,
    *,
    arch: Words = None,
    key: Files = None,
    progress: Progress | None = None,
) -> answers.Verification:
    """Checks a published image's certificate. An image that fails is an answer, not an error."""
    parsed = Reference.parse(arguments.word("reference", reference).removeprefix("docker://"))
    gpus = read_gpus(arguments.words("arch", arch))
    need = Need(archs_of(gpus), "", drivers=drivers_by_arch(gpus))
    trust = Trust(progress or Progress(), arguments.words("key", key))
    found = verify_image(parsed, need.archs, trust)
    findings = list(found.findings)
    for signed in found.certificates:
        findings += against_driver(signed.entry, need)
    return answers.Verification(
        verified=not findings,
        reference=found.pinned,
        certificates=tuple(map(_verified, found.certificates)),
        findings=tuple(findings),
    )


@command
def withdraw(
    image: str,
    *,
    arch: Words = None,
    reason: str = "",
    dry_run: bool = False,
    key: Files = None,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Withdrawal:
    """Takes a certificate back, here and wherever it was published."""
    name, progress = read_image(arguments.word("image", image)), progress or Progress()
    archs = set(read_archs(arguments.words("arch", arch)))
    trust = Trust(progress, arguments.words("key", key))
    reach = partial(connect, network=trust.network, progress=progress, may_download=False)
    done = withdraw_image(name, archs, str(reason), dry_run, engine_name(engine), trust, reach)
    return answers.Withdrawal(
        dry_run=dry_run,
        config_digest=done.config_digest,
        archs=tuple(map(str, sorted(done.archs))),
        steps=tuple(done.steps),
        findings=tuple(error.finding for error in done.errors),
        exit_code=max((error.exit_code for error in done.errors), default=0),
    )


def _password(given: Password) -> bytes:
    if isinstance(given, str):
        return given.encode()
    for name in ("IMAGESMITH_KEY_PASSWORD", "COSIGN_PASSWORD"):
        if name in os.environ:
            return os.fsencode(os.environ[name])
    return (given() or "").encode() if given else b""


def _signing_key(named: File | None, password: Password) -> keys.PrivateKey:
    source = arguments.word("key", named) if named else os.environ.get("IMAGESMITH_KEY")
    if not source and not keys.own_key().exists():
        raise InputError(
            "There is no key to sign with.",
            "Make one with `imagesmith keygen`, or give yours with --key.",
        )
    return keys.read_private(source or str(keys.own_key()), partial(_password, password))


def _choose(
    engine: Engine,
    names: Sequence[str],
    project: ProjectImages | None,
    archs: Sequence[int],
    ledger: Ledger,
    progress: Progress,
) -> list[Publishable | Refusal]:
    """Decides for each name whether its image may be published.

    With no `project` the user named the images, so each must be certified for all of `archs`.
    """
    is_named = project is None
    chosen: list[Publishable | Refusal] = []
    for name in names:
        image = project_image(engine, project, name) if project else engine.image(name)
        if image:
            chosen += eligibility_of(engine, image, name, ledger, archs if is_named else ())
        elif is_named:
            raise InputError(
                f"The engine, {engine.name}, has no image {name}.", "See `imagesmith list`."
            )
        else:
            progress.notice(f"This project's {name} is no longer in {engine.name}, and is skipped.")
    chosen = [each for each in chosen if not archs or each.arch in (None, *archs)]
    if not chosen:
        raise InputError(
            "None of the images that were asked for is on this host.",
            "Name an image or its --matrix; `imagesmith list` shows the stored certificates.",
        )
    return chosen


def _published(done: Published) -> answers.PublishedImage:
    return answers.PublishedImage(
        image=done.release.entry.reference,
        arch=str(done.release.arch),
        name=done.release.tags.moving[0],
        reference=done.pinned,
        tags=tuple(done.tags),
        steps=tuple(done.steps),
        findings=tuple(done.findings),
    )


def _refused(refusal: Refusal, exit_code: int) -> answers.RefusedImage:
    arch = str(refusal.arch) if refusal.arch else None
    return answers.RefusedImage(
        image=refusal.reference, arch=arch, findings=(refusal.finding,), exit_code=exit_code
    )


def _verified(signed: SignedCertificate) -> answers.VerifiedCertificate:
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
