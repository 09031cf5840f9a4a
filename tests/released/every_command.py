"""Runs every command with --json, so that each field of its answer has a value somewhere."""

from tests import internals
from tests.cli_runner import imagesmith
from tests.engines import PYTHON_BASE
from tests.released.conftest import KEY_PASSWORD
from tests.released.interface import json_fields

FLEET = "name, compute_cap, driver_version\nTesla T4, 7.5, 580.65.06\n"
LOG = "GPU: Tesla T4\nRuntimeError: CUDA error: no kernel image is available for execution\n"


def answers(stored, image, repository, cases=None):
    """Returns the exit code and the fields of each case, or of those that `cases` names."""
    outcomes = {}

    def run(case, command, *flags):
        if cases is not None and case not in cases:
            return None
        ran = imagesmith(command, "--json", *flags, env={"IMAGESMITH_KEY_PASSWORD": KEY_PASSWORD})
        outcomes[case] = {"exit_code": ran.code, "fields": sorted(json_fields(ran.json))}
        return ran.json

    (stored / "train.log").write_text(LOG)
    (stored / "kernels.so").write_bytes(internals.cuda_library("80 ptx80"))
    (stored / "small.yaml").write_text(f"frameworks: {{torch: 2.11.0}}\nbase: {PYTHON_BASE}")
    small = ["--matrix", stored / "small.yaml", "--arch", "35,80"]
    published = f"{repository}:default-torch-sm90"

    run("error", "plan", "--arch", "81")
    run("init", "init", "--arch", 80, "--out", stored / "new.yaml")
    run("completion", "completion", "bash")
    run("plan", "plan", "--matrix=default", "--framework=torch==1.12.0", "--arch=86,120")
    run("plan for github", "plan", "--format=github")
    run("plan for bake", "plan", "--format=bake")
    run("lock", "lock", *small)
    run("lock that fails", "lock", *small, "--framework=torch==2.10.0")
    run("render", "render", *small, "--out", stored / "rendered")
    run("wheelhouse", "wheelhouse", *small, "--out", stored / "wheels")
    built = run("build", "build", *small)["results"][0]["image"]
    run("certify", "certify", built)
    run("recertify", "recertify")
    run("import", "import", stored / "export")
    run("export", "export", image, "--out", stored / "again")
    run("scan", "scan", stored / "kernels.so", "--arch=80,90")
    run("explain", "explain", stored / "train.log", "--framework=torch==2.11.0")
    run("keygen", "keygen", "--out", stored / "new")
    run("publish", "publish", image, built, "--to", repository)
    run("verify", "verify", published)
    run("verify that fails", "verify", published, "--arch=80")
    run("pick", "pick", "--gpu=H100", "--from", repository, "--explain")
    run("pick that finds nothing", "pick", "--gpu=A100")
    run("run", "run", "--dry-run")
    run("list", "list")
    run("report", "report", "--out", stored / "report")
    _run_audits_and_upgrades(run, stored)
    run("withdraw", "withdraw", image)
    run("clean", "clean", "--dry-run")
    return outcomes


def _run_audits_and_upgrades(run, stored):
    """The index has fast-ops 1.0 to 1.7, and 1.5 is the first with no code for a T4."""
    old, new, fleet = stored / "old.so", stored / "kernels.so", stored / "fleet.csv"
    old.write_bytes(internals.cuda_library("75 80"))
    fleet.write_text(FLEET)
    (stored / "ops.yaml").write_text(f"pip: [fast-ops==1.4]\narch: T4\nbase: {PYTHON_BASE}")
    ops = ["--matrix", stored / "ops.yaml"]

    run("plan with packages", "plan", *ops)
    run("lock with packages", "lock", *ops)
    run("lock that is outdated", "lock", *ops, "--locked", "--lock", stored / "none.lock")
    run("build alone", "build", *ops, "--no-certify")
    run("build that must be certified", "build", *ops, "--require-certified")
    run("scan that passes", "scan", old, "--fleet", fleet)
    run("scan of a package", "scan", "--package=fast-ops==1.5", "--arch=75")
    run("audit", "scan", old, new, stored / "none.so", "--fleet", fleet, "--report", stored / "out")
    run("diff", "diff", old, new)
    run("diff with its exit code", "diff", old, new, "--exit-code")
    run("outdated", "outdated", *ops, "--scan")
    run("bisect", "bisect", "fast-ops", "--good=1.4", "--bad=1.5", *ops)
    run("policy", "policy", "--arch=H100@580")
