"""What is proposed for one side, and for the whole job."""

from dataclasses import dataclass, field

from recon.jobs.proposal.sample import Options, Sample

WHOLE_FEED = ""  # This stands in for the option of a doubt that concerns no option in particular.


@dataclass
class ProposedFeed:
    """What is proposed for one side.

    Attributes:
        options: The options of the side's Feed.
        doubts: What a person should check, by option. An option that has a doubt but no value is left to them.
        remarks: What was noticed, and needs no answer.
        remedies: The options that the sample needed in order to be read. The whole file may not need them.
    """

    sample: Sample
    options: Options = field(default_factory=dict)
    doubts: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    remedies: list[str] = field(default_factory=list)

    def choose(self, option: str, candidates: list[str], doubt: str = "") -> None:
        """Take the first of the candidate columns. If there are others, the doubt names up to three of them."""
        self.options[option] = candidates[0]
        if len(candidates) > 1:
            doubt = f"{doubt} It could also be {' or '.join(map(repr, candidates[1:4]))}.".strip()
        if doubt:
            self.doubts[option] = doubt

    def guess(self, option: str, value: object, doubt: str) -> None:
        self.options[option] = value
        self.doubts[option] = doubt

    @property
    def unused_columns(self) -> list[str]:
        return [column for column in self.sample.columns if column not in self.options.values()]


@dataclass
class ProposedJob:
    feeds: tuple[ProposedFeed, ProposedFeed]
    rules: str | None = None  # The name of a preset, or None for the default rules.
    remark: str = ""  # Why these rules.
    matched_fraction: float = 0  # Of the rows in the trial.

    @property
    def doubts(self) -> int:
        return sum(len(feed.doubts) for feed in self.feeds)
