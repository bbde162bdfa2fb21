"""What a flow is made of: named feeds, and the legs that lead from each to the next."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Any

from recon.engine.columns import ColumnOption
from recon.engine.settings import Settings
from recon.errors import ReconError, suggest_names
from recon.feeds.feed import Feed, as_feed
from recon.flows.route import Route, check_leg_name
from recon.matching.rule import Rule
from recon.options import check_keys
from recon.schema import SIDES, Side
from recon.stages import label_stages
from recon.store.storage.joint import MAX_STORES

MAX_LEGS = MAX_STORES

# These say which lines a feed has, and not what they mean. Both legs of a middle feed must see the same lines.
_READING_OPTIONS = ("has_header", "separator", "encoding", "sheet", "split_batches", "storage_options")


@dataclass(frozen=True, eq=False)
class FlowLeg:
    """One step of a flow: an ordinary reconciliation of two of its feeds.

    Args:
        name: Names the leg in the trace, and its folder.
        source: The name of a feed; or a dict of that name as `feed`, and options of `Feed` that hold for this leg only.
        target: The feed that the money goes on to, in the same forms.

    The other options are those of `recon.reconcile`.
    """

    name: str
    source: str | Mapping[str, Any]
    target: str | Mapping[str, Any]
    _: KW_ONLY
    rules: Sequence[Rule] | str | None = None
    by: Sequence[ColumnOption] | ColumnOption | None = None
    compare: Sequence[ColumnOption] | ColumnOption | None = None
    scale: int = 4
    interning: Any = "auto"
    settings: Settings = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        check_leg_name(self.name)
        with naming_leg(self.name):
            for side in SIDES:
                if not isinstance(self._describe(side).get("feed"), str):
                    raise ReconError(f"{side} must be the name of a feed, or a table with that name as feed.")
                check_keys(self.overrides(side), [it for it in Feed.__dataclass_fields__ if it != "data"], side)
            settings = Settings.from_options(self.rules, self.by, self.scale, self.interning, self.compare)
        object.__setattr__(self, "settings", settings)

    def feed_name(self, side: Side) -> str:
        return str(self._describe(side)["feed"])

    def overrides(self, side: Side) -> dict[str, Any]:
        return {name: value for name, value in self._describe(side).items() if name != "feed"}

    def _describe(self, side: Side) -> Mapping[str, Any]:
        given = self.source if side == "source" else self.target
        return given if isinstance(given, Mapping) else {"feed": given}


class Flow:
    """Feeds in the order in which money passes through them, and a leg from each to the next.

    Args:
        feeds: By name, each in any form that `recon.reconcile` takes. For a store, None says that nothing has come.
        legs: In order. The target of each is the source of the next.
    """

    def __init__(self, feeds: Mapping[str, object], legs: Sequence[FlowLeg]) -> None:
        if not isinstance(feeds, Mapping) or not all(isinstance(name, str) for name in feeds):
            raise ReconError("feeds must be a dict of feeds by name.")
        if not isinstance(legs, list | tuple) or not legs or not all(isinstance(leg, FlowLeg) for leg in legs):
            raise ReconError("legs must be a list of one or more recon.FlowLeg.")
        self.feeds, self.legs = {name: as_feed(feed) for name, feed in feeds.items()}, list(legs)
        self._check_legs()
        names = [legs[0].feed_name("source"), *(leg.feed_name("target") for leg in legs)]
        self._check_feeds(names)
        self.route = Route(names, [leg.name for leg in legs], [_pair_scopes(*it) for it in itertools.pairwise(legs)])
        self.sides = [self._make_sides(leg) for leg in legs]  # For each leg, its source and its target.
        for name, (before, after) in zip(names[1:], itertools.pairwise(self.sides), strict=False):
            for option in _READING_OPTIONS:
                if getattr(before[1], option) != getattr(after[0], option):
                    raise ReconError(f"The feed {name!r} is read once, so its legs cannot differ in {option}.")

    def __repr__(self) -> str:
        return f"Flow({' -> '.join(self.route.feeds)})"

    def with_data(self, data: Mapping[str, object]) -> "Flow":
        """Return the flow with other data for some of its feeds. Their options stay."""
        check_keys(data, list(self.feeds), "feeds")
        replaced = {name: dataclasses.replace(self.feeds[name], data=it) for name, it in data.items()}
        return Flow(self.feeds | replaced, self.legs)

    def _check_legs(self) -> None:
        if len(self.legs) > MAX_LEGS:
            raise ReconError(f"A flow can have at most {MAX_LEGS} legs, and this one has {len(self.legs)}. Split it.")
        names = [leg.name.casefold() for leg in self.legs]
        for leg in self.legs:
            if names.count(leg.name.casefold()) > 1:
                raise ReconError(f"Two legs are named {leg.name!r}. Give each a name of its own.")
            for name in map(leg.feed_name, SIDES):
                if name not in self.feeds:
                    raise ReconError(f"Leg {leg.name!r}: there is no feed {name!r}. {suggest_names(name, self.feeds)}")
        for before, after in itertools.pairwise(self.legs):
            if after.feed_name("source") != before.feed_name("target"):
                raise ReconError(
                    f"Leg {after.name!r} starts at {after.feed_name('source')!r}, but the leg before it ends at "
                    f"{before.feed_name('target')!r}. List the legs in order, with each one's target as the next "
                    "one's source. Money that takes another way needs a flow of its own."
                )

    def _check_feeds(self, visited: Sequence[str]) -> None:
        for name in self.feeds:
            if name not in visited:
                raise ReconError(f"No leg uses the feed {name!r}. Add a leg for it, or take it out.")
            if name in visited[1:-1] and self.feeds[name].has_parts:
                raise ReconError(
                    f"The feed {name!r} lies between two legs, so it cannot be several feeds. Only the first and "
                    "the last can. Give its files one layout, or give each layout a flow of its own."
                )
            if visited.count(name) > 1:
                raise ReconError(f"The legs come to the feed {name!r} twice. Declare it again under another name.")

    def _make_sides(self, leg: FlowLeg) -> list[Feed]:
        with naming_leg(leg.name):
            return [_override(self.feeds[leg.feed_name(side)], leg.overrides(side)) for side in SIDES]


@contextmanager
def naming_leg(name: str) -> Iterator[None]:
    """An error within the block says which leg it is about, and so does the progress bar."""
    try:
        with label_stages(name):
            yield
    except ReconError as error:
        raise ReconError(f"Leg {name!r}: {error}") from None


def _override(feed: Feed, options: Mapping[str, Any]) -> Feed:
    """An option also displaces those that it stands in for, as `amount` does the feed's `credit` and `debit`."""
    if feed.has_parts:
        return Feed([_override(part, options) for part in feed.parts])
    displaced = {
        "amount": ("credit", "debit"),
        "credit": ("amount",),
        "debit": ("amount",),
        "currency": ("currency_code",),
        "currency_code": ("currency",),
    }
    fields = Feed.__dataclass_fields__
    defaults: dict[str, Any] = {it: fields[it].default for name in options for it in displaced.get(name, ())}
    return dataclasses.replace(feed, **(defaults | dict(options)))


def _pair_scopes(before: FlowLeg, after: FlowLeg) -> list[list[str]]:
    """Find the columns of a middle feed by which both of its legs are scoped."""

    def list_columns(settings: Settings, side: Side) -> dict[str, str]:
        columns = settings.extra_columns(side)
        return {str(columns[name]): name for name in settings.by if name != "currency"}

    earlier, later = list_columns(before.settings, "target"), list_columns(after.settings, "source")
    return [[name, later[column]] for column, name in earlier.items() if column in later]
