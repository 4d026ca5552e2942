"""The probes' verdicts, as a sweep ends with them."""

import pandas as pd

from tgsweep.cli.console import console, say
from tgsweep.cli.summary import plain_table
from tgsweep.reduce.scorecard import caption_of, notes_on, verdicts

_MODELS_ACROSS = 4


def print_scorecard(scorecard: pd.DataFrame) -> None:
    if scorecard.empty:
        return
    cells = verdicts(scorecard)
    say(f"\n{caption_of(scorecard)}", "bold")
    for start in range(0, cells.shape[1], _MODELS_ACROSS):
        shown = cells.iloc[:, start : start + _MODELS_ACROSS]
        table = plain_table("probe", *shown.columns)
        for probe, *row in shown.itertuples():
            if any(row):
                table.add_row(probe, *row)
        console.print(table, "", sep="\n")
    for note in notes_on(scorecard):
        say(note)
