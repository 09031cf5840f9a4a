"""`keygen`, `publish`, `verify` and `withdraw`."""

from imagesmith.model.answers import publishing as answers
from imagesmith.model.progress import Progress
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Files, Words, engine_name
from imagesmith.options.command import command
from imagesmith.workflows import publish as workflow
from imagesmith.workflows.publish import Password


@command
def keygen(*, out: File | None = None, password: Password = None) -> answers.KeyPair:
    """Makes a pair of signing keys, which cosign reads too."""
    return workflow.keygen(arguments.optional_file("out", out), password)


@command
def publish(
    images: Words = None,
    *,
    to: str,
    tag: Words = None,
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
    request = workflow.PublishRequest(
        images=arguments.words("images", images),
        to=arguments.word("to", to),
        tag=arguments.words("tag", tag),
        key=arguments.optional_word("key", key),
        password=password,
        matrix=arguments.optional_word("matrix", matrix),
        arch=arguments.words("arch", arch),
        only=arguments.words("only", only),
        dry_run=dry_run,
    )
    return workflow.publish(request, engine_name(engine), progress or Progress())


@command
def verify(
    reference: str,
    *,
    arch: Words = None,
    key: Files = None,
    progress: Progress | None = None,
) -> answers.Verification:
    """Checks a published image's certificate. An image that fails is an answer, not an error."""
    return workflow.verify(
        reference=arguments.word("reference", reference),
        arch=arguments.words("arch", arch),
        public_keys=arguments.words("key", key),
        progress=progress or Progress(),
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
    return workflow.withdraw(
        image=arguments.word("image", image),
        arch=arguments.words("arch", arch),
        reason=str(reason),
        dry_run=dry_run,
        public_keys=arguments.words("key", key),
        engine_name=engine_name(engine),
        progress=progress or Progress(),
    )
