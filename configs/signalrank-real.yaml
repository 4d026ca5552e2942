# SignalRank and the baselines on real graphs, against all nodes.
datasets:
  - uci
  - enron
  - {name: wikipedia, features: []}
  - icews14

models:
  - signalrank
  - {name: edgebank, params: search, datasets: &streams [uci, enron, wikipedia]}
  - {name: edgebank-rx, params: search, datasets: icews14}
  - {name: recency, params: search, datasets: *streams}
  - recurrency
  - {name: poptrack, params: search, datasets: *streams}

seeds: 5
validation: {metric: mrr, negatives: all}
evaluation: {negatives: all}
