"""Certifies a virtual or conda environment. No engine takes part, and nothing is tagged."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from imagesmith.certify.certifier import issue_for, scanned_once, start_in_background
from imagesmith.certify.image_scan import scan_environment
from imagesmith.certify.result import Result, result_of
from imagesmith.certify.workloads import workloads_for
from imagesmith.model.platform import host_platform
from imagesmith.model.progress import Task
from imagesmith.oci.image import Image
from imagesmith.runners.interface import Options, Request, Run, Runner
from imagesmith.store.certificate import store
from imagesmith.store.ledger import store_lock
from imagesmith.store.save import Saved
from imagesmith.suite.fingerprint import fingerprint


def is_environment(folder: Path) -> bool:
    """Returns True if the folder is a virtual environment or a conda environment."""
    return (folder / "pyvenv.cfg").is_file() or (folder / "conda-meta").is_dir()


@dataclass(frozen=True)
class EnvironmentCertifier:
    """Certifies one environment with one runner and one set of options."""

    path: str  # of the environment, on the host that runs the suite
    files: Path  # the environment on this host: the same folder, or a copy
    runner: Runner
    options: Options

    @cached_property
    def digest(self) -> str:
        """Returns the hash of the environment's files, which stands in for an image's digest."""
        return fingerprint(str(self.files.resolve()))

    def certify(self, arch: int, task: Task) -> Result:
        """Tests, scans and judges the environment on one arch, and stores the certificate."""
        scan = scanned_once(partial(scan_environment, self.files, arch, self.options, {}))
        start_in_background(scan)
        task.stage("hashing")
        subject = Image(self.digest, str(host_platform()))
        request = Request(
            subject,
            self.path,
            self.digest,
            arch,
            self.options.on(arch),
            self.options.checks,
            scan,
            workloads_for((), self.options),
            environment=self.path,
        )

        def conclude(run: Run) -> Saved:
            """Completes the scan, and then issues and stores the certificate of the run."""
            listed = run.record.listed
            if listed and listed.outside and self.files == Path(self.path):
                # The run found binaries outside the environment, and this host can read them.
                summary = scan_environment(self.files, arch, self.options, listed.outside)
            else:
                summary = scan()
            certificate = issue_for(self.runner, request, run, summary)
            with store_lock():
                return Saved(certificate, store(certificate))

        return result_of(self.runner.run(request, task, conclude), subject)
