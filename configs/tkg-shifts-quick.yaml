# The study of Özdemir et al. (arXiv:2607.09232) in a few minutes: a tenth of its entities, fewer
# facts, narrow models, few epochs and one run. Its figures are not the paper's.
datasets:
  - &small {generator: recurrence, entities: 250, relations: 8, timestamps: 60, facts: 30, strength: 5}
  - {<<: *small, regime: break}
  - &classes {<<: *small, generator: homophily, classes: 25, strength: 5.5}
  - {<<: *classes, regime: break}
  - &periodic {generator: periodicity, entities: 250, relations: 8, timestamps: 60, facts: 30,
               high_entities: 12, low_entities: 20}
  - {<<: *periodic, regime: break, high_entities_after: 36, low_entities_after: 26}

models:
  - random
  - edgebank-rx
  - recurrency
  - {name: tlogic, params: {walks: 100, window: [10, null], alpha: [0, 0.5, 1]}}
  - {name: regcn, params: {epochs: 25, lr: 3e-3, width: 32, history: 3, layers: 1}}
  - {name: timetraveler, params: {epochs: 20, lr: 3e-3, width: 32, entity_width: 32, time_width: 8,
                                  actions: 20, beam: 30, batch_size: 128}}
  - {name: dimnet, params: {epochs: 20, lr: 3e-3, width: 32, history: 2, layers: 1, top_k: 10}}
  - {name: cogntke, params: {epochs: 6, width: 32, window: 5}}

seeds: 1
validation: {metric: mrr, negatives: all}
evaluation: {negatives: all}
