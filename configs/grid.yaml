# A first sweep that needs no network: two heuristics against three small neural models.
# `tgsweep launch grid --data FILE` runs it on your own events.
datasets:
  - {name: conversations, generator: conversations}

models:
  - edgebank
  - recency
  # Narrow and short, to suit a laptop. A bare `- tgn` is the published size.
  - name: tgn
    params:
      lr: [1e-3, 5e-3]
      epochs: 4
      width: 32
      time_width: 32
      neighbors: 10
      learn_time: false  # these learning rates would erase the low frequencies
  - name: graphmixer
    params:
      lr: [1e-3, 5e-3]
      epochs: 4
      width: 32
      edge_width: 32
      time_width: 32
      neighbors: 10
      layers: 1
  - {name: signalrank, params: {epoch_steps: 48, batch_size: 64, hops: 3}}

seeds: 5
