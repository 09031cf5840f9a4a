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
    from imagesmith.model.answers import (
        AdmissionPolicy,
        Alternative,
        Audit,
        AuditCell,
        AuditedTarget,
        AuditGpu,
        Bisection,
        BisectStep,
        Cause,
        Cell,
        CellError,
        Certificate,
        Change,
        Check,
        ChosenPackage,
        Cleaned,
        CleanedFolder,
        CleanedImage,
        Diff,
        DownloadedCell,
        Excluded,
        Explanation,
        Exported,
        ExportedScript,
        FileOnArch,
        Gpu,
        HostCheck,
        HostReport,
        Imported,
        KeyPair,
        Listing,
        LoadedFramework,
        Locked,
        LockedCell,
        LostGpu,
        NewMatrix,
        NewRelease,
        Outcome,
        Outdated,
        OutdatedPackage,
        Pick,
        Place,
        Placement,
        Plan,
        PlannedModel,
        Publication,
        PublishedImage,
        Quote,
        Recertified,
        RefusedImage,
        Rejected,
        RenderedCell,
        Report,
        Result,
        Run,
        Scan,
        ScannedFile,
        StoredCertificate,
        Unplaced,
        Verification,
        VerifiedCertificate,
        Withdrawal,
    )
else:

    def __getattr__(name: str) -> object:
        """Imports a public function or type at its first use, and returns it."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = f"{__name__}.{_MODULES[name]}" if name in _MODULES else "imagesmith.model.answers"
        return getattr(importlib.import_module(module), name)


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
