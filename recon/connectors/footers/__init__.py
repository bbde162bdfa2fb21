"""Tells a table's rows from its other lines, and hands on the totals, counts and balances that those state.

`table.skip_other_lines` is the way in. A payment with a bad cell stays a row, and is rejected later.

| Module     | Step                                                                        |
| ---------- | --------------------------------------------------------------------------- |
| `lines`    | Picks the lines that are not plainly rows, by the `traits` that each shows  |
| `sections` | Brings the further tables of a file into the columns of its first           |
| `outline`  | Boils a file down to its lines in doubt, and the sums of the rows between   |
| `verdicts` | Judges those lines, with the help of `surroundings`, `claims` and `tally`   |
| `table`    | Takes the skipped lines out of the chunks, and adds the figures they state  |
"""
