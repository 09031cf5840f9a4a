"""The commands that run containers: build, certify and recertify."""

import argparse
from functools import partial

from imagesmith.certify.certifier import Certifier
from imagesmith.certify.ledger import read_ledger
from imagesmith.cli import as_json, tables
from imagesmith.cli.arguments import request
from imagesmith.cli.display import Display
from imagesmith.cli.outcomes import exit_code, show_outcomes
from imagesmith.engine.connect import connect
from imagesmith.engine.gpus import find_gpus
from imagesmith.flows import building, certifying, fields
from imagesmith.flows.requests import Build, Certify, Testing
from imagesmith.network import Network


def build(options: argparse.Namespace) -> int:
    with Display() as display:
        plan, results = building.build(request(Build, options), display)
    show_outcomes(options, results, plan)
    return exit_code(results, options.require_certified)


def certify(options: argparse.Namespace) -> int:
    with Display() as display:
        results = certifying.certify(request(Certify, options), display)
    show_outcomes(options, results, None)
    return exit_code(results, require_certified=True)


def recertify(options: argparse.Namespace) -> int:
    from imagesmith.certify import again  # slow to import

    testing = certifying.options_of(request(Testing, options))
    host, ledger, results = find_gpus(), read_ledger(), []
    if not host.gpus:
        raise host.no_gpu("Run it on the host whose GPU is to be tested.")
    with Display() as display:
        network = Network.from_host(indexes=False)
        certifier = Certifier(connect(options.engine, network, display), host, testing)
        entries, here = again.due(ledger, host.archs), certifier.engine.image_ids()
        entries = [entry for entry in entries if entry.image_id in here or ledger.published(entry)]
        for entry in () if options.dry_run else entries:
            task = f"{entry.name} ({entry.config_digest[7:19]}) on sm_{entry.arch}"
            display.stage(task, "certifying")
            results.append(
                again.certify_again(
                    certifier, entry, ledger, network, partial(display.detail, task)
                )
            )
            display.done(task, results[-1].verdict)
    if results:
        show_outcomes(options, results, None)
        return exit_code(results, require_certified=True)
    if options.json:
        as_json.show({"results": [], "images": list(map(fields.entry, entries))})
    else:
        lines = (f"{e.name} ({e.config_digest[7:19]}) on sm_{e.arch}" for e in entries)
        tables.say(
            "\n".join(lines) or "No image that is on record for this host's GPUs is at hand."
        )
    return 0
