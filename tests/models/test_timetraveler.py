"""TimeTraveler against a walk-by-walk transcription of its equations."""

import numpy as np
import pytest
import torch

from tests.support import fitted, knowledge_graph, listed
from tgsweep.checks.harness import dataset_of, random_rows
from tgsweep.graph.history import History
from tgsweep.models.tkg.shaping import fit_dirichlet
from tgsweep.models.tkg.timetraveler import UNREACHED


@torch.no_grad()
def plain_search(model, facts, src, rel, time, entities):
    config, stay = model.config, len(model.relations) - 1

    def node(entity, then):
        code = (model.time.weight * (time - then) + model.time.bias).cos()
        return torch.cat([entities[entity], code])

    query = torch.cat([node(src, time), model.relations[rel]])
    beams = [(0.0, stay, src, time, None)]
    for step in range(config.steps):
        longer = []
        for total, last, here, then, memory in beams:
            latest = then if config.strictly_earlier else then + 1
            moves = [f[1:] for f in facts[::-1] if f[0] == here and f[3] < min(time, latest)]
            actions = [(stay, here, then), *moves] if step or not moves else moves
            actions = actions[: config.actions]
            memory = model.cell(torch.cat([model.relations[last], node(here, then)]), memory)
            wanted = model.expected((model.of_state(memory[0]) + model.of_query(query)).relu())
            logits = []
            for r, entity, when in actions:
                vector, target = model.relations[r], node(entity, when)
                gate = model.gate_state(memory[0]) + model.gate_query(query)
                gate = (gate + model.gate_relation(vector) + model.gate_target(target)).sigmoid()
                by_relation = wanted[: len(vector)] @ vector
                by_target = wanted[len(vector) :] @ target
                logits.append((1 - gate) * by_relation + gate * by_target)
            odds = torch.cat(logits).log_softmax(0).tolist()
            longer += [(total + p, *each, memory) for p, each in zip(odds, actions, strict=True)]
        longer.sort(key=lambda beam: -beam[0])
        beams = longer if step == config.steps - 1 else longer[: config.beam]
    ending_at = ([b[0] for b in beams if b[2] == e] for e in range(len(entities)))
    return [max(totals, default=UNREACHED) for totals in ending_at]


def scores_of(model, shard, asked):
    src, rel, _, time = torch.tensor(asked).T.contiguous()
    with torch.no_grad():
        return model.score_all(History(shard.index, time), src, rel, time)


@pytest.mark.parametrize("strictly_earlier", [True, False])
@pytest.mark.parametrize("beam", [3, 1000])  # the second keeps every walk
def test_beam_search_equals_brute_force(strictly_earlier, beam):
    data = knowledge_graph(nodes=14, events=160, step=24)
    params = {"actions": 4, "beam": beam, "strictly_earlier": strictly_earlier}
    model, shard = fitted("timetraveler", data, **params)
    facts = listed(data.events)
    asked = facts[::33]  # the first has no past

    expected = [plain_search(model, facts, s, r, t, model.entities) for s, r, _, t in asked]

    np.testing.assert_allclose(scores_of(model, shard, asked), expected, atol=1e-4)


def test_an_untrained_subject_moves_towards_its_relations_subjects():
    rows = random_rows(0, events=200, nodes=11, relations=2)
    rows["src"][(rows["time"] >= 30) & (np.arange(200) % 3 == 0)] = 11
    data = dataset_of(rows, relations=2)
    data = type(data)(data.stream.with_inverses(), 28, 34)
    model, shard = fitted("timetraveler", data, actions=3)
    facts = listed(data.events)
    asked = [fact for fact in facts if fact[3] >= 30 and fact[0] in (3, 11)]
    subjects = ({s for s, r, _, t in facts if r == rel and t < 28} for rel in range(4))
    means = [model.entities[list(each)].mean(0) for each in subjects]

    def shifted(src, rel, time):
        entities = model.entities.detach().clone()
        earlier = [[r for s, r, _, t in facts if (s, t) == (src, then)] for then in range(time)]
        for rels in filter(None, [*earlier, [rel]] if src == 11 else []):
            entities[src] = 0.1 * entities[src] + 0.9 * sum(means[r] for r in rels) / len(rels)
        return entities

    expected = [plain_search(model, facts, s, r, t, shifted(s, r, t)) for s, r, _, t in asked]

    np.testing.assert_allclose(scores_of(model, shard, asked), expected, atol=1e-4)
    assert sum(fact[0] == 11 for fact in asked) > 5


def test_a_dirichlet_is_recovered_from_its_samples():
    alpha = np.array([0.2, 1.0, 3.0])
    samples = np.random.default_rng(0).dirichlet(alpha, 20_000)

    mean_log = torch.tensor(np.log(samples).mean(0))
    assert fit_dirichlet(mean_log[None])[0] == pytest.approx(alpha, 0.03)


def test_shaping_rewards_the_lag_at_which_answers_were_active():
    time = np.arange(0, 60, 3).repeat(2)  # one pair meets every third step, and another at step 1
    rows = {"src": np.r_[time * 0, 2], "dst": np.r_[time * 0 + 1, 3], "time": np.r_[time, 1]}
    model, _ = fitted("timetraveler-shaped", dataset_of(rows, split=(50, 55)))
    torch.manual_seed(0)

    def mean_bonus(lag):
        return model.prior.draw(torch.zeros(2000).long(), torch.full((2000,), lag)).mean()

    assert mean_bonus(3) > 3 * mean_bonus(4) > 0 == mean_bonus(301)
