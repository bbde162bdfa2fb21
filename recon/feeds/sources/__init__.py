"""Where a feed's rows come from: memory, files, or anything else that is a `Source`."""

from recon.feeds.feed import Feed
from recon.feeds.sources.files import Files
from recon.feeds.sources.memory import in_memory
from recon.feeds.sources.paths import Location, is_location
from recon.feeds.sources.source import Source

__all__ = ["Files", "Source", "open_source"]


def open_source(feed: Feed, temp_dir: Location | None) -> Source:
    if isinstance(feed.data, Source):
        return feed.data
    return Files(feed, temp_dir) if is_location(feed.data) else in_memory(feed.data)
