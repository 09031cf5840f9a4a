"""Compares a stored certificate with what today's code would ask and do."""

import hashlib
from functools import cache

from imagesmith.certify import image_scan
from imagesmith.model.packages import jit_waived_packages, waived_packages
from imagesmith.model.start import START_WAIVER
from imagesmith.runners.interface import Options, Request
from imagesmith.runners.suite_files import suite_checks, suite_hash
from imagesmith.scan.cache import rules_hash
from imagesmith.store.certificate import Certificate, Terms


def terms_of(options: Options) -> Terms:
    """Returns the interpreter, and a hash of all the code and options that a scan depends on."""
    policy = options.policy
    scan_options = [
        list(options.extensions),
        waived_packages(policy.waive),
        list(policy.frameworks),
        jit_waived_packages(policy.waive),
    ]
    scanner = hashlib.sha256(_scanner() + ascii(scan_options).encode())
    return Terms(interpreter=options.interpreter, scanner=scanner.hexdigest())


@cache
def _scanner() -> bytes:
    """Returns the hash of the code and the data that scan an image for a certificate."""
    return rules_hash(image_scan.__name__)


def asks_the_same(request: Request, earlier: Certificate) -> bool:
    """Returns True if the earlier run had today's suite, and was made on the request's terms."""
    policy = request.options.policy
    return (
        earlier.record.suite == suite_hash()
        and earlier.own_checks == request.user_checks
        and earlier.own_workloads == request.asked_workloads
        and earlier.policy.deep == policy.deep
        and earlier.policy.frameworks == policy.frameworks
        and earlier.policy.user == policy.user
        and earlier.policy.read_only == policy.read_only
        and (START_WAIVER in earlier.policy.waive) == (START_WAIVER in policy.waive)
        and earlier.terms is not None
        and earlier.terms.interpreter == request.options.interpreter
    )


def checks_behind(certificate: Certificate) -> list[str]:
    """Names the checks that are new or changed since a certificate's run, which stays valid."""
    record = certificate.record
    behind = []
    for name in (*certificate.loaded, *record.libraries):
        ran = {(spec.name, spec.version) for spec in record.checks_of(name)}
        for spec in suite_checks().get(name, []):
            if (spec.name, spec.version) not in ran:
                behind.append(spec.name)
    if certificate.loaded and not record.listed:
        behind.append("load-check")
    if record.start is None and not certificate.image.environment:
        behind.append("start")
    return behind
