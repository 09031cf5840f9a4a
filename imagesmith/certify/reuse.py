"""Compares a stored certificate with what today's code would ask and do."""

import hashlib
from functools import cache

from imagesmith.model.packages import waived_packages
from imagesmith.runners.interface import Options, Request
from imagesmith.runners.suite_files import suite_checks, suite_hash
from imagesmith.scan.cache import scanner_hash
from imagesmith.store.certificate import Certificate, Terms


def terms_of(options: Options) -> Terms:
    policy = options.policy
    asked = [list(options.extensions), waived_packages(policy.waive), list(policy.frameworks)]
    scanner = hashlib.sha256(_scanner() + ascii(asked).encode())
    return Terms(interpreter=options.interpreter, scanner=scanner.hexdigest())


@cache
def _scanner() -> bytes:
    return scanner_hash("certify/image_scan.py")


def asks_the_same(request: Request, earlier: Certificate) -> bool:
    """Whether the earlier run had today's suite, and the same checks and Python."""
    return (
        earlier.record.suite == suite_hash()
        and earlier.own_checks == request.user_checks
        and earlier.own_workloads == request.asked_workloads
        and earlier.policy.deep == request.options.policy.deep
        and earlier.policy.frameworks == request.options.policy.frameworks
        and earlier.terms is not None
        and earlier.terms.interpreter == request.options.interpreter
    )


def checks_behind(certificate: Certificate) -> list[str]:
    """Names the checks that are new or changed since a certificate's run. It stays valid."""
    record, behind = certificate.record, []
    for name in (*certificate.loaded, *record.libraries):
        ran = {(spec.name, spec.version) for spec in record.checks_of(name)}
        today = suite_checks().get(name, [])
        behind += [spec.name for spec in today if (spec.name, spec.version) not in ran]
    return behind if record.listed or not certificate.loaded else [*behind, "load-check"]
