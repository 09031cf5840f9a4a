"""A build that only runs apt on a base image."""

import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from imagesmith._util import paths
from imagesmith._util.network import Network
from imagesmith.engine.build_job import BuildJob
from imagesmith.engine.secrets import SECRET_MOUNTS, build_secrets
from imagesmith.plan.base_image import BaseImage

_SCRIPT_MOUNTS = (
    "--mount=type=tmpfs,target=/run --mount=type=bind,source=scripts,target=/run/scripts"
)


def apt_job(base: BaseImage, arguments: Sequence[str], folder: Path, network: Network) -> BuildJob:
    """Prepares in `folder` a build that runs `apt-get install` with these arguments on the base."""
    context = folder / "context"
    shutil.copytree(paths.bundled("dockerfiles") / "scripts", context / "scripts")
    command = f"sh /run/scripts/install-debs {shlex.join(arguments)}"
    dockerfile = f"FROM {base.name}\nUSER root\nRUN {_SCRIPT_MOUNTS} {SECRET_MOUNTS} {command}\n"
    (context / "Dockerfile").write_text(dockerfile)
    secrets = build_secrets(folder, network)
    return BuildJob(context, None, secrets, offline=False, platform=str(base.platform))
