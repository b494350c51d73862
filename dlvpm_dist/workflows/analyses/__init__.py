"""One file for each key of `config.analyses.Analyses`, with three functions.

`check(run, settings)` refuses mistakes, and may be called before training.
`analyze(run, settings)` gives the tables, the main one first.
`show(tables)` gives the report's section.

`ALSO_READS` may list the stages, by how their names begin, whose change makes the result stale.
"""

import pandas as pd

Tables = dict[str, pd.DataFrame]
