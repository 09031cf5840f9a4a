"""Finds out which images the container engine on this host still has."""

from functools import cached_property
from typing import TYPE_CHECKING

from imagesmith.model.errors import HostError
from imagesmith.model.progress import Progress
from imagesmith.store.entry import Entry
from imagesmith.store.ledger import Ledger

if TYPE_CHECKING:
    from imagesmith.engine.interface import Engine


class LocalImages:
    """Answers questions about the engine's images. It connects only at the first question."""

    def __init__(
        self, ledger: Ledger, engine_name: str, progress: Progress, may_download: bool = False
    ) -> None:
        """Stores the choice of engine. `may_download` allows fetching the embedded engine."""
        self._ledger = ledger
        self._engine_name = engine_name
        self._progress = progress
        self._may_download = may_download

    @cached_property
    def engine(self) -> "Engine":
        """Returns the container engine, and connects to it at the first use."""
        from imagesmith._util.network import Network  # these are slow to import
        from imagesmith.engine.connect import connect

        network = Network.from_host(indexes=False)
        return connect(self._engine_name, network, self._progress, self._may_download)

    @cached_property
    def ids(self) -> set[str] | None:
        """Returns the ids of the engine's images, or None if no engine answers."""
        try:
            return self.engine.image_ids()
        except HostError:
            self._progress.notice(
                "No container engine answers, so it is not known which images are still here."
            )
            return None

    def has(self, entry: Entry) -> bool:
        """Returns True if the engine has the image. With no engine, assumes so unless published."""
        if self.ids is None:
            return not self._ledger.published(entry)
        return entry.image_id in self.ids
