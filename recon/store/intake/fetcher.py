"""Gets what a feed has on a server: copies of its objects, or a snapshot of its database."""

from contextlib import ExitStack

from recon.connectors.object_store import StoredObject
from recon.connectors.postgres import Postgres
from recon.connectors.postgres_changes import Snapshot, open_snapshot
from recon.scratch import ScratchFolder, name_new_file


class Fetcher:
    """Its copies last as long as `scratch` does, and its connections until `closing` is closed."""

    def __init__(self, scratch: ScratchFolder, closing: ExitStack) -> None:
        self._scratch, self._closing = scratch, closing
        self._copies: dict[object, str] = {}

    def download(self, stored: StoredObject) -> str:
        """Return the path of a copy. Each version of an object is fetched once."""
        version = (stored.url, stored.size, stored.modified_ns, stored.tag)
        if version not in self._copies:
            self._copies[version] = stored.download(name_new_file(self._scratch.path, "object"))
        return self._copies[version]

    def open_snapshot(self, database: Postgres) -> Snapshot:
        return self._closing.enter_context(open_snapshot(database))
