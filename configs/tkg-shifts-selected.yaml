# The study of Özdemir et al. (arXiv:2607.09232) without its search: each model has the settings
# that the paper's Table A1 selected for each regime.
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
  - cogntke

  - name: tlogic
    datasets: recurrence-persistent
    params: {walks: 200, transition: unif, window: 10, top_k: 10, alpha: 0, decay: 0.1, fallback: false}
  - name: tlogic
    datasets: recurrence-break
    params: {walks: 10, transition: exp, window: 10, top_k: 10, alpha: 0, decay: 0.1, fallback: false}
  - name: tlogic
    datasets: homophily-persistent
    params: {walks: 200, transition: exp, window: null, top_k: 10, alpha: 0, decay: 0.1, fallback: false}
  - name: tlogic
    datasets: homophily-break
    params: {walks: 200, transition: unif, window: null, top_k: 10, alpha: 0.5, decay: 0.5, fallback: false}
  - name: tlogic
    datasets: periodicity-persistent
    params: {walks: 200, transition: unif, window: 50, top_k: 20, alpha: 1, decay: 0.1, fallback: false}
  - name: tlogic
    datasets: periodicity-break
    params: {walks: 200, transition: exp, window: 50, top_k: 20, alpha: 1, decay: 0.1, fallback: false}

  - {name: regcn, datasets: recurrence-persistent, params: {history: 10, layers: 1}}
  - {name: regcn, datasets: recurrence-break, params: {history: 15, layers: 1}}
  - {name: regcn, datasets: homophily-persistent, params: {history: 2, layers: 2}}
  - {name: regcn, datasets: homophily-break, params: {history: 1, layers: 2}}
  - {name: regcn, datasets: periodicity-persistent, params: {history: 10, layers: 1}}
  - {name: regcn, datasets: periodicity-break, params: {history: 4, layers: 2}}

  - {name: timetraveler, datasets: recurrence-persistent, params: {actions: 50}}
  - {name: timetraveler, datasets: recurrence-break, params: {actions: 50}}
  - {name: timetraveler, datasets: homophily-persistent, params: {actions: 30}}
  - {name: timetraveler, datasets: homophily-break, params: {actions: 30}}
  - {name: timetraveler, datasets: periodicity-persistent, params: {actions: 50}}
  - {name: timetraveler, datasets: periodicity-break, params: {actions: 30}}

  # As released, and as in the paper. The tables call it `dimnet (leaks)`.
  - name: dimnet
    datasets: recurrence-persistent
    params: {history: 2, heads: 1, layers: 1, second_pass: batch}
  - name: dimnet
    datasets: recurrence-break
    params: {history: 5, heads: 1, layers: 3, second_pass: batch}
  - name: dimnet
    datasets: homophily-persistent
    params: {history: 5, heads: 4, layers: 1, second_pass: batch}
  - name: dimnet
    datasets: homophily-break
    params: {history: 10, heads: 4, layers: 1, second_pass: batch}
  - name: dimnet
    datasets: periodicity-persistent
    params: {history: 10, heads: 1, layers: 1, second_pass: batch}
  - name: dimnet
    datasets: periodicity-break
    params: {history: 5, heads: 4, layers: 1, second_pass: batch}

seeds: 5
validation: {metric: mrr, negatives: all}
evaluation: {negatives: all}
