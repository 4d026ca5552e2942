"""Results on generated knowledge graphs as shares of the oracle's."""

import pandas as pd

from tgsweep.models.catalog import ORACLE
from tgsweep.store.contents import Contents

PROTOCOL_COLUMNS = "negatives history filter ties averaging".split()
_SAME_QUERIES = ["dataset", "data_seed", "split", *PROTOCOL_COLUMNS, "slice", "metric"]


def oracles(contents: Contents) -> set[str]:
    """The labels of the sweep's oracle models."""
    return {each["label"] for each in contents.manifest.config["models"] if each["name"] == ORACLE}


def oracle_shares(results: pd.DataFrame, contents: Contents) -> "pd.Series[float]":
    """Divides each value by the oracle's on the same queries; NaN where that is 0 or missing."""
    own = results[results["model"].isin(oracles(contents))].drop_duplicates(_SAME_QUERIES)
    best = results[_SAME_QUERIES].merge(own[[*_SAME_QUERIES, "value"]], "left")["value"]
    return results["value"] / best.where(best > 0)
