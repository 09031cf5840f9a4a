"""The public API: every command as a typed function.

Each keyword is the flag of that name. One that can be repeated takes a value or a list of them.
A verdict is returned, never raised. What stops the command raises an ImagesmithError.
"""

import importlib
from typing import TYPE_CHECKING

from imagesmith.model.errors import HostError, ImagesmithError, InputError, UnsatisfiableError
from imagesmith.model.finding import Finding
from imagesmith.model.progress import Progress
from imagesmith.model.verdict import Covers, LeftOut
from imagesmith.model.workload import WorkloadResult

# A name is imported when it is first used, so that a quick command waits for no slow one's imports.
_MODULES = {
    "build": "_build",
    "certify": "_certify",
    "recertify": "_certify",
    "clean": "_clean",
    "doctor": "_doctor",
    "explain": "_explain",
    "export": "_export",
    "import_": "_export",
    "init": "_init",
    "list_": "_list",
    "report": "_list",
    "lock": "_lock",
    "render": "_lock",
    "wheelhouse": "_lock",
    "pick": "_pick",
    "plan": "_plan",
    "schema": "_plan",
    "keygen": "_publish",
    "publish": "_publish",
    "verify": "_publish",
    "withdraw": "_publish",
    "run": "_run",
    "scan": "_scan",
    "bisect": "_bisect",
    "diff": "_diff",
    "outdated": "_outdated",
    "policy": "_policy",
}
# The modules of `model.answers`, in the order in which they are searched for a type.
_ANSWERS = (
    "scanning",
    "certificates",
    "picking",
    "planning",
    "testing",
    "publishing",
    "diagnosing",
    "upgrading",
    "housekeeping",
)

if TYPE_CHECKING:
    from imagesmith.api._bisect import bisect
    from imagesmith.api._build import build
    from imagesmith.api._certify import certify, recertify
    from imagesmith.api._clean import clean
    from imagesmith.api._diff import diff
    from imagesmith.api._doctor import doctor
    from imagesmith.api._explain import explain
    from imagesmith.api._export import export, import_
    from imagesmith.api._init import init
    from imagesmith.api._list import list_, report
    from imagesmith.api._lock import lock, render, wheelhouse
    from imagesmith.api._outdated import outdated
    from imagesmith.api._pick import pick
    from imagesmith.api._plan import plan, schema
    from imagesmith.api._policy import policy
    from imagesmith.api._publish import keygen, publish, verify, withdraw
    from imagesmith.api._run import run
    from imagesmith.api._scan import scan
    from imagesmith.model.answers.certificates import (
        Certificate,
        Check,
        Listing,
        LoadedFramework,
        Report,
        StoredCertificate,
    )
    from imagesmith.model.answers.diagnosing import Cause, Explanation, HostCheck, HostReport, Quote
    from imagesmith.model.answers.housekeeping import (
        Cleaned,
        CleanedFolder,
        CleanedImage,
        NewMatrix,
    )
    from imagesmith.model.answers.picking import Pick, Placement, Rejected, Run, Unplaced
    from imagesmith.model.answers.planning import (
        Alternative,
        Cell,
        CellError,
        ChosenPackage,
        DownloadedCell,
        Excluded,
        Locked,
        LockedCell,
        Plan,
        PlannedModel,
        RenderedCell,
    )
    from imagesmith.model.answers.publishing import (
        AdmissionPolicy,
        KeyPair,
        Publication,
        PublishedImage,
        RefusedImage,
        Verification,
        VerifiedCertificate,
        Withdrawal,
    )
    from imagesmith.model.answers.scanning import (
        Audit,
        AuditCell,
        AuditedTarget,
        AuditGpu,
        FileOnArch,
        Scan,
        ScannedFile,
    )
    from imagesmith.model.answers.testing import (
        Exported,
        ExportedScript,
        Gpu,
        Imported,
        Outcome,
        Place,
        Recertified,
        Result,
    )
    from imagesmith.model.answers.upgrading import (
        Bisection,
        BisectStep,
        Change,
        Diff,
        LostGpu,
        NewRelease,
        Outdated,
        OutdatedPackage,
    )
else:

    def __getattr__(name: str) -> object:
        """Imports a public function or type at its first use, and returns it."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name in _MODULES:
            return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
        modules = (importlib.import_module(f"imagesmith.model.answers.{job}") for job in _ANSWERS)
        return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    """Lists the public names, also those that are not yet imported."""
    return __all__


__all__ = [
    "AdmissionPolicy",
    "Alternative",
    "Audit",
    "AuditCell",
    "AuditGpu",
    "AuditedTarget",
    "BisectStep",
    "Bisection",
    "Cause",
    "Cell",
    "CellError",
    "Certificate",
    "Change",
    "Check",
    "ChosenPackage",
    "Cleaned",
    "CleanedFolder",
    "CleanedImage",
    "Covers",
    "Diff",
    "DownloadedCell",
    "Excluded",
    "Explanation",
    "Exported",
    "ExportedScript",
    "FileOnArch",
    "Finding",
    "Gpu",
    "HostCheck",
    "HostError",
    "HostReport",
    "ImagesmithError",
    "Imported",
    "InputError",
    "KeyPair",
    "LeftOut",
    "Listing",
    "LoadedFramework",
    "Locked",
    "LockedCell",
    "LostGpu",
    "NewMatrix",
    "NewRelease",
    "Outcome",
    "Outdated",
    "OutdatedPackage",
    "Pick",
    "Place",
    "Placement",
    "Plan",
    "PlannedModel",
    "Progress",
    "Publication",
    "PublishedImage",
    "Quote",
    "Recertified",
    "RefusedImage",
    "Rejected",
    "RenderedCell",
    "Report",
    "Result",
    "Run",
    "Scan",
    "ScannedFile",
    "StoredCertificate",
    "Unplaced",
    "UnsatisfiableError",
    "Verification",
    "VerifiedCertificate",
    "Withdrawal",
    "WorkloadResult",
    "bisect",
    "build",
    "certify",
    "clean",
    "diff",
    "doctor",
    "explain",
    "export",
    "import_",
    "init",
    "keygen",
    "list_",
    "lock",
    "outdated",
    "pick",
    "plan",
    "policy",
    "publish",
    "recertify",
    "render",
    "report",
    "run",
    "scan",
    "schema",
    "verify",
    "wheelhouse",
    "withdraw",
]
