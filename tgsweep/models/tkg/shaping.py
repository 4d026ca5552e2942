"""TimeTraveler's time-shaped reward: how long before a query its answer tends to be active."""

import torch
from torch import Tensor, nn

from tgsweep.graph.events import GraphInfo
from tgsweep.graph.queries import Revealed
from tgsweep.graph.tensors import take

LAGS = 300  # steps
_SMOOTHING, _ITERATIONS, _QUERIES_PER_BLOCK = 1e-9, 200, 2**11


class LagPrior(nn.Module):
    """A Dirichlet over lags for each relation, fitted to the training split alone."""

    concentration: Tensor  # [2R, LAGS + 1]

    def __init__(self, graph: GraphInfo) -> None:
        super().__init__()
        self.graph = graph
        self.register_buffer("concentration", torch.ones(graph.directions, LAGS + 1))

    def fit(self, training: Revealed) -> None:
        facts, step = training.past.facts(), self.graph.step
        recent = facts.from_time(training.time - LAGS * step)
        logs = torch.zeros_like(self.concentration, dtype=torch.float64)
        for rows in torch.arange(len(training.time), device=logs.device).split(_QUERIES_PER_BLOCK):
            edges = recent.select(rows).leaving(training.dst[rows])
            lag = (take(training.time[rows], edges.owner) - facts.time_of(edges.snapshot)) // step
            counts = (edges.owner * (LAGS + 1) + lag).bincount(minlength=len(rows) * (LAGS + 1))
            smoothed = counts.view(len(rows), -1).double() + _SMOOTHING
            logs.index_add_(0, training.rel[rows], smoothed.log())
        queries = training.rel.bincount(minlength=len(logs))[:, None]
        self.concentration.copy_(fit_dirichlet(logs / queries.clamp(min=1)).where(queries > 0, 1.0))

    def draw(self, rel: Tensor, elapsed: Tensor) -> Tensor:
        """Draws one lag's component, from its Beta marginal; 0 beyond the last lag."""
        lag = elapsed // self.graph.step
        own = self.concentration[rel, lag.clamp(max=LAGS)]
        rest = self.concentration.sum(1)[rel] - own
        return torch.distributions.Beta(own, rest, validate_args=False).sample() * (lag <= LAGS)


def fit_dirichlet(mean_log: Tensor) -> Tensor:
    """Fits a Dirichlet to each row's mean log-samples, by Minka's maximum-likelihood fixed
    point."""
    alpha = torch.ones_like(mean_log) / mean_log.shape[1]
    for _ in range(_ITERATIONS):
        # Counts are not shares, so the likelihood may have no maximum: the cap ends that climb.
        wanted = (alpha.sum(1, keepdim=True).digamma() + mean_log).clamp(max=12)
        alpha = torch.where(wanted >= -2.22, wanted.exp() + 0.5, -1 / (wanted + 0.5772156649))
        for _ in range(3):  # Newton's method inverts the digamma function
            alpha = alpha - (alpha.digamma() - wanted) / alpha.polygamma(1)
    return alpha
