"""What an engine needs to know to reach a registry."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, repr=False)
class Access:
    """The login and TLS settings for a registry. Docker's daemon has its own TLS settings."""

    host: str
    user: str = ""
    password: str = ""
    identity_token: str = ""
    trusted: Path | None = None  # a file of CA certificates
    plain_http: bool = False
