"""Carries over a decision what only the job's rules could say of a case, since those are not at hand then.

| A case that has lost no row                | Keeps                                           |
| ------------------------------------------ | ----------------------------------------------- |
| Is a field mismatch, or links several keys | Its rows and all their findings                 |
| Is any other                               | Its `overcharge`, unless a row has come into it |
"""

from dataclasses import dataclass

import polars as pl
from polars import col

from recon.schema import FIELD_MISMATCH, SIDE, SIDES, make_group_id
from recon.store.rematching.affected import BySide
from recon.store.storage.schema import PENDING_UNTIL, StoreSchema

_ROW = ["side", "row"]


@dataclass(frozen=True)
class RuleFindings:
    """The stored entries of the cases that have lost no row, with the ids that the engine would give those cases."""

    made_by_rules: pl.DataFrame
    others: pl.DataFrame

    @classmethod
    def of(cls, schema: StoreSchema, before: BySide, rows: BySide) -> "RuleFindings":
        """Take them from the affected entries `before`, given the `rows` that still need a place."""
        scopes = [col(name).cast(dtype) for name, dtype in schema.output().by.items()]
        findings = [col(name).cast(dtype) for name, dtype in schema.case_columns().items()]
        entries = pl.concat(
            before[side]
            .drop_nulls("case_id")
            .select("row", "key", "date", *scopes, *findings, PENDING_UNTIL)
            .with_columns(side=pl.lit(side, SIDE), recon_stays=col("row").is_in(rows[side]["row"].implode()))
            for side in SIDES
        )
        whole = entries.filter(col("recon_stays").all().over("case_id")).sort(_ROW)
        first_row = make_group_id(col("row"), (col("side") == "target").cast(pl.Int64)).first().over("case_id")
        whole = whole.with_columns(case_id=first_row, recon_size=pl.len().over("case_id"))

        is_link = (col("recon_size") > 1) & ((col("key").n_unique().over("case_id") > 1) | col("key").is_null())
        is_made_by_rule = is_link | (col("type").cast(pl.String) == FIELD_MISMATCH)
        return cls(whole.filter(is_made_by_rule), whole.filter(~is_made_by_rule))

    def leave_out(self, rows: BySide) -> BySide:
        """Return the rows that the cascade is to see. It types a key's other rows as if these were not there."""
        return {
            side: rows[side].join(self.made_by_rules.filter(side=side), on="row", how="anti", maintain_order="left")
            for side in SIDES
        }

    def put_back(self, leftovers: pl.DataFrame) -> pl.DataFrame:
        """Complete what the cascade has made of those rows."""
        if "overcharge" in leftovers:
            was = self.others.select(*_ROW, "case_id", "recon_size", recon_overcharge="overcharge")
            joined = leftovers.join(was, on=[*_ROW, "case_id"], how="left", maintain_order="left")
            is_same = col("recon_size").eq_missing(pl.len()).all().over("case_id")
            overcharge = pl.when(is_same).then("recon_overcharge")
            leftovers = joined.with_columns(overcharge=overcharge).select(leftovers.columns)
        return pl.concat([leftovers, self.made_by_rules.select(leftovers.columns)]).sort(_ROW)
