# SignalRank against the trained models, which are narrow and short here so that a CPU can run them.
datasets:
  - uci
  - enron
  - {name: wikipedia, features: []}

models:
  - signalrank
  - {name: static, params: {epochs: 20}}
  - name: jodie
    params: &narrow
      {lr: 1e-3, epochs: 5, patience: 2, width: 32, edge_width: 32, time_width: 32, learn_time: false}
  - {name: dyrep, params: {<<: *narrow, neighbors: 10}}
  - {name: tgn, params: {<<: *narrow, neighbors: 10}}
  - {name: tgat, params: {<<: *narrow, neighbors: 10}}
  - {name: graphmixer, params: {<<: *narrow, neighbors: 10}}
  - {name: tcl, params: {<<: *narrow, neighbors: 10}}
  - {name: cawn, params: {<<: *narrow, neighbors: 10, walk_length: 1, position_width: 32}}
  - {name: dygformer, params: {<<: *narrow, length: 32, patch: 4, channel_width: 16}}
  - {name: tpnet, params: {<<: *narrow, neighbors: 10, position_width: 32, projection_width: 64}}

seeds: 1
evaluation:
  negatives: [all, {sampler: all, share: 0.05}]
  max_dense_pairs: 4_000_000  # only Enron is ranked whole
