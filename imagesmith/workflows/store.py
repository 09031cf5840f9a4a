"""What the commands that read the store of certificates share."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from imagesmith._util.text import some
from imagesmith.model.answers import certificates as answers
from imagesmith.model.progress import Progress
from imagesmith.model.verdict import CheckResult
from imagesmith.store.entry import Entry
from imagesmith.store.ledger import Ledger, read_ledger


def open_ledger(progress: Progress) -> Ledger:
    """Reads this host's certificates and publications, and warns of files that are damaged."""
    ledger = read_ledger()
    warn_of_damage(ledger.damaged, progress)
    return ledger


def warn_of_damage(files: Sequence[Path], progress: Progress) -> None:
    """Tells the user that these stored files were skipped. Says nothing if there are none."""
    if files:
        names = some(map(str, files), 2)
        progress.notice(f"Skipped, as damaged or written by a newer imagesmith: {names}.")


def certificate_of(entry: Entry) -> answers.Certificate:
    """Converts an entry of the store to the API's description of a certificate."""
    contents = entry.contents
    frameworks = {
        name: answers.LoadedFramework(version=version, cuda=contents.cuda_of(name))
        for name, version in contents.releases
    }
    return answers.Certificate(
        name=entry.name,
        arch=str(entry.arch),
        verdict=entry.verdict,
        created=entry.created,
        config_digest=entry.config_digest,
        platform=entry.platform,
        l4t=contents.l4t,
        matrix=entry.matrix,
        frameworks=frameworks,
        python=contents.python or None,
        driver_floor=entry.driver_floor,
        gpu=entry.gpu,
        driver=entry.driver,
        own_driver=entry.own_driver,
        waived=entry.waived,
        certificate=entry.path,
        environment=entry.is_environment,
    )


def checks_of(checks: Iterable[CheckResult]) -> tuple[answers.Check, ...]:
    """Converts the results of checks to the API's type for them."""
    return tuple(answers.Check(**vars(check)) for check in checks)
