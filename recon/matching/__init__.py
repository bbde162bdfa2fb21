"""Defines the rules, and the searches with which they find matches.

A rule is a frozen set of options with one main method, `find`. It is given the unmatched rows as a `Batch`, grouped by
key and scope, and returns `Matches`. The engine runs the rules in order and marks the rows. Start at `rule.py`, then
read `pair.py`.

| Rule       | Searches with                                                                              |
| ---------- | ------------------------------------------------------------------------------------------ |
| `Pair`     | `equal_amounts.py`; or `near_amounts.py`, given a tolerance, fee, rates or pattern         |
| `Series`   | `equal_amounts.py`, both nearest first and oldest first                                    |
| `Group`    | A sort by day and a sum, in `group.py` itself                                              |
| `Reversal` | `equal_amounts.py`, with the negative rows playing the targets                             |
| `Similar`  | The model in `narrative/`, through `scoring.py`. So does `SimilarGroup`                    |
| `Subset`   | A key or shared text for the rows to choose from, sums in `subset.py`, the model to score  |

The options are in `window.py` (days), `calendars.py`, `amounts.py` (tolerance, fee, rates) and `keys.py` (`on`).
`presets.py` has the built-in lists of rules, and writes rules as tables.

No search joins the two sides, because one busy key would then square the number of rows. Each sorts the rows instead,
and works on all groups at once with array operations. Where there is a Python loop, it is over rounds or slices.

These words mean the same in every file:

- A **position** is a row's index in `RowArrays`, where all source rows come before all target rows.
- A **group** is the rows that may meet: those of one key and scope, or those that share a token.
- A **scope group** is all rows of one scope and currency, whatever their keys.
- A **bucket** is rows that a search cannot tell apart: they have one group, side, currency, amount and day.
- A **gap** is the target's day minus the source's.
- The **expected** amount is the source's after conversion and fee. The **deviation** is the target's minus that.
"""
