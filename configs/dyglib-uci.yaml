# The stream models as DyGLib (Yu et al., 2023) trains and tests them on UCI.
# All of this is long work for a CPU; choose models with --set.
protocol: dyglib
datasets: [uci]

# DyGLib's settings for UCI, where they differ from the defaults.
models:
  - {name: jodie, params: {epochs: 100, dropout: 0.4}}
  - {name: dyrep, params: {epochs: 100, neighbors: 10}}
  - {name: tgn, params: {epochs: 100, neighbors: 10, dropout: 0.1}}
  - {name: tgat, params: {epochs: 100, dropout: 0.1}}
  - name: cawn
    params: {epochs: 100, dropout: 0.1, neighbors: 64, walk_length: 1, sampling: time-interval-aware}
  - {name: tcl, params: {epochs: 100}}
  - {name: graphmixer, params: {epochs: 100, dropout: 0.4}}
  - {name: dygformer, params: {epochs: 100, dropout: 0.1, length: 32, patch: 1, padding: batch}}
  # Its own authors' settings (Lu et al., 2024).
  - {name: tpnet, params: {epochs: 100, dropout: 0.1, decay_rate: 1.0e-7, projection_width: 110}}

seeds: 5
validation: {metric: ap, negatives: random}
evaluation:
  negatives: [random, historical, inductive]
