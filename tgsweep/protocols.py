"""The rules of the strict protocol and of DyGLib's, in one place."""

from typing import Literal, NamedTuple

ProtocolName = Literal["strict", "dyglib"]


class ProtocolRules(NamedTuple):
    """How data is prepared, and models are trained and scored. The defaults are the strict ones."""

    title: str = "strict protocol"
    keeps_row_order: bool = False  # within a timestamp, instead of a canonical order
    holds_out_nodes: bool = False  # masks a tenth of the nodes in training
    cuts_timestamps: bool = False  # batches have a fixed size, so a query can see its own time
    checks_negatives: bool = True  # a negative is never a true pair at its time
    batches_heuristics: bool = False  # a heuristic sees new events only between batches
    pooling: Literal["event", "batch"] = "event"  # whether AUROC and AP are means over batches
    stops_on_auroc_too: bool = False  # an epoch is the best only if neither AP nor AUROC got worse
    departure: str | None = None  # a few words, for every table that is not strict
    caveat: str | None = None
    method: str = "A query saw only events strictly before its time."


STRICT = ProtocolRules()
# All that a probe takes from DyGLib's protocol.
DYGLIB_BATCHES = ProtocolRules(
    title="DyGLib's batches, which cut through timestamps",
    cuts_timestamps=True,
    departure="DyGLib's protocol, not the strict one",
    caveat=(
        "This is DyGLib's protocol, not the strict one. Its batches cut through timestamps, so a "
        "model can see events from a query's own time."
    ),
    method=(
        "As in DyGLib (Yu et al., 2023), events came in batches in file order, a tenth of the "
        "nodes was masked in training, random negatives were not checked against true pairs, and "
        "AUROC and AP are means over batches of 200."
    ),
)
DYGLIB = DYGLIB_BATCHES._replace(
    keeps_row_order=True,
    holds_out_nodes=True,
    checks_negatives=False,
    batches_heuristics=True,
    pooling="batch",
    stops_on_auroc_too=True,
)
PROTOCOLS: dict[str, ProtocolRules] = {"strict": STRICT, "dyglib": DYGLIB}
