"""The names in a flow. They are kept with its results, so that those can be read without the job."""

import dataclasses
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from recon.errors import ReconError, suggest_names

_LEG_NAME = re.compile(r"[^\W_][\w-]{0,39}")  # It names a folder, a report and tables in a database.


@dataclass(frozen=True)
class Route:
    """Leg n leads from feed n to feed n + 1. A feed between two legs is a **middle feed**.

    Args:
        scopes: For each middle feed, the `by` columns that both of its legs have, each by its name in either leg.
    """

    feeds: Sequence[str]
    legs: Sequence[str]
    scopes: Sequence[Sequence[Sequence[str]]]

    @classmethod
    def from_json(cls, text: str | bytes, where: object) -> "Route":
        try:
            route = cls(**json.loads(text))
            for name in route.legs:
                check_leg_name(name)
        except (ValueError, TypeError, ReconError):
            raise ReconError(f"{where} is damaged: it does not name the legs. Run the job again.") from None
        return route

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    def check_leg(self, name: str) -> None:
        if name not in self.legs:
            raise ReconError(f"There is no leg named {name!r}. {suggest_names(str(name), self.legs)}")

    def describe_leg(self, name: str) -> str:
        number = self.legs.index(name)
        return f"Leg {name}, from {self.feeds[number]} to {self.feeds[number + 1]}"


def check_leg_name(name: object) -> None:
    if not isinstance(name, str) or not _LEG_NAME.fullmatch(name):
        raise ReconError(
            f"A leg cannot be named {name!r}. Its name is that of a folder, so it takes up to 40 letters, digits, "
            "'_' and '-', and begins with a letter or a digit."
        )
