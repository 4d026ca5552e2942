# The study of Özdemir et al. (arXiv:2607.09232): six regimes, seven forecasters, the grids of its
# Appendix A1, five runs. It needs a cluster; see tkg-shifts-selected and -quick.
datasets:
  - {generator: recurrence, regime: persistent}
  - {generator: recurrence, regime: break}
  - {generator: homophily, regime: persistent}
  - {generator: homophily, regime: break}
  - {generator: periodicity, regime: persistent}
  - {generator: periodicity, regime: break}

models:
  - random
  - edgebank-rx
  - recurrency
  - name: tlogic
    params:
      walks: search
      transition: search
      window: search
      top_k: search
      alpha: search
      decay: search
      fallback: false  # as in TGB's port, which the paper follows
  - {name: regcn, params: search}
  - {name: timetraveler, params: search}
  - {name: dimnet, params: search}
  # As released, and as in the paper. The tables call it `dimnet (leaks)`.
  - {name: dimnet, params: {history: search, layers: search, heads: search, second_pass: batch}}
  - cogntke

seeds: 5
validation: {metric: mrr, negatives: all}
evaluation: {negatives: all}
