"""A ticket for tests that need no image."""

from imagesmith.model.verdict import Policy
from imagesmith.runners.ticket import Ticket

DIGEST = "sha256:" + "1" * 64
TICKET = Ticket(
    name="imagesmith-job",
    target="farm",
    kind="any",
    reference="trainer",
    image_id=DIGEST,
    config_digest=DIGEST,
    platform="linux/amd64",
    arch=90,
    pinned=f"r.example/x@{DIGEST}",
    suite=DIGEST,
    own_checks=(),
    policy=Policy(),
    interpreter=None,
    extensions=(),
    timeout=120,
)
