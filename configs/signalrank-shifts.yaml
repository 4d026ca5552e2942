# SignalRank against the oracle, in the six regimes of Özdemir et al. (arXiv:2607.09232).
datasets:
  - {generator: recurrence, regime: persistent, seeds: &unseen [5, 6, 7, 8, 9]}
  - {generator: recurrence, regime: break, seeds: *unseen}
  - {generator: homophily, regime: persistent, seeds: *unseen}
  - {generator: homophily, regime: break, seeds: *unseen}
  - {generator: periodicity, regime: persistent, seeds: *unseen}
  - {generator: periodicity, regime: break, seeds: *unseen}

models:
  - recurrency
  - {name: signalrank, datasets: [homophily-persistent, homophily-break, periodicity-break]}
  - {name: signalrank, label: signalrank-adapt, params: {adapt: true}}

seeds: 1
