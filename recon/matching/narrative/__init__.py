"""The model that says which rows belong together where they share no key. It learns from the two books alone.

Read `model.py` first. It takes these steps, in this order:

| Step                                                        | In                                           |
| ----------------------------------------------------------- | -------------------------------------------- |
| Cut each row's text into words and numbers, and count them  | `text.py`, `vocabulary.py`, `books.py`       |
| Estimate how often amounts and days agree by chance         | `chance.py`                                  |
| Look up the pairs that are worth comparing, and compare them | `candidates.py`, `compare.py`               |
| Propose groups of one row against several                   | `groups.py`, `batches.py`, `proposals.py`    |
| Weigh each proposal by the habits of true pairs             | `habits.py`, `differences.py`, `wordings.py` |
| Let the proposals compete for their rows                    | `compete.py`                                 |
| Count the habits again from the winners, and weigh again    | `model.py`                                   |
| Veto the rows whose names share only a trade or the like    | `namesakes.py`, `word_lists.py`              |
| Say what was learnt                                         | `learnt.py`                                  |

Here a **row** is an index in `Books`, not a position in `RowArrays`. A **lag** is the target's day minus the source's.
"""
