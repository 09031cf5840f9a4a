"""Records a run before it is sent away, so that its results can be recognised and judged."""

import secrets
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from imagesmith._util import paths
from imagesmith.model.driver_floor import CompatDriver
from imagesmith.model.record import SuiteChecks
from imagesmith.model.start import Start
from imagesmith.model.verdict import Policy, UserChecks
from imagesmith.model.workload import Workload


class Ticket(BaseModel):
    """All that is needed to start one run on another host, and to judge what comes back."""

    model_config = ConfigDict(populate_by_name=True)

    format_version: Literal[1] = Field(default=1, alias="schema")
    name: str = Field(default_factory=lambda: f"imagesmith-{secrets.token_hex(8)}")
    # The suite's lines start with `token`, and the node's with `node_token`, which no image sees.
    token: str = Field(default_factory=lambda: secrets.token_hex(16))
    node_token: str = Field(default_factory=lambda: secrets.token_hex(16))
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    target: str
    kind: str

    reference: str
    image_id: str
    config_digest: str
    platform: str
    arch: int
    pinned: str | None = None  # the image's name in a registry, by digest
    plain_http: bool = False
    archive: str | None = None  # the hash of the file that the image travels as
    entrypoint: Literal["none", "used", "skipped"] = "none"
    own_start: Start | None = None  # of the image's own command, on this host and with no GPU
    image_env: dict[str, str] = {}  # the few variables of the image that its sandbox depends on
    working_dir: str = ""
    compat_driver: CompatDriver | None = None  # the image's own libcuda, for node.sh

    suite: str
    suite_checks: SuiteChecks | None = None
    own_checks: tuple[UserChecks, ...]
    policy: Policy
    interpreter: str | None
    extensions: tuple[str, ...]
    timeout: float

    start: str = "start"  # the program, below the suite's folder
    workloads: tuple[Workload, ...] = ()
    mounts: dict[str, str] = {}  # the node's path behind each place in the container
    inherited: tuple[str, ...] = ()  # variables that the workloads take from the node
    watcher_image: str | None = None  # in the target's registry, for a pod
    environment: str | None = None  # the folder on the node, if this tests an environment

    host: str | None = None  # which of the target's engines has the job
    submitted: datetime | None = None
    certificate: Path | None = None  # once the run has been judged
    imported: str | None = None  # the hash of the result that gave the certificate

    def save(self, path: Path) -> None:
        """Writes the ticket as JSON, in a file that only the user can read."""
        paths.write_atomically(path, self.model_dump_json(by_alias=True, indent=1), mode=0o600)


def ticket_path(kind: Literal["jobs", "exports"], key: str) -> Path:
    """Returns the file in the state folder for the ticket of a job or of an export."""
    return paths.state_dir() / kind / f"{key}.json"


def read_ticket(path: Path) -> Ticket | None:
    """Returns the ticket in the file, or None if the file is missing or invalid."""
    try:
        return Ticket.model_validate_json(path.read_bytes())
    except (OSError, ValueError):
        return None
