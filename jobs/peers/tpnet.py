"""Makes tests/golden/tpnet.npz: TPNet's reference code on a random stream and random weights.

    python -m jobs.peers.tpnet CHECKOUT tests/golden/tpnet.npz

The checkout is of github.com/lxd99/TPNet. As there, ids count from 1, and 0 pads.
"""

import argparse
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

NODES, EVENTS, BATCH = 12, 48, 8
PARAMS: dict[str, Any] = {"width": 6, "edge_width": 3, "time_width": 4, "neighbors": 4}
PARAMS |= {"layers": 2, "walk_length": 2, "projection_width": 8, "decay_rate": 0.02}


def random_stream() -> dict[str, np.ndarray]:
    """Events with self-loops and tied times, in sixteenths from 0. The first node has none."""
    random = np.random.default_rng(0)
    src, dst = random.integers(2, NODES + 1, (2, EVENTS))
    gaps = random.integers(1, 64, EVENTS) * (np.arange(EVENTS) % 4 != 1)
    stream = {"src": src, "dst": dst, "time": (gaps.cumsum() - gaps[0]) / 16}
    stream["negative"] = random.integers(1, NODES + 1, EVENTS)
    for name, rows, width in (("node", NODES, "width"), ("edge", EVENTS, "edge_width")):
        features = random.normal(size=(rows, PARAMS[width])).astype(np.float32)
        stream[f"{name}_features"] = np.pad(features, ((1, 0), (0, 0)))
    return stream


def build(stream: dict[str, np.ndarray]) -> Any:
    """Returns the encoder and the head, in a `Sequential`."""
    tpnet, columns = import_module("models.TPNet"), (stream[key] for key in ("src", "dst", "time"))
    data = import_module("utils.DataLoader").Data(*columns, np.arange(EVENTS) + 1, np.zeros(EVENTS))
    torch.manual_seed(0)
    projections = tpnet.RandomProjectionModule(
        node_num=NODES + 1,
        edge_num=EVENTS + 1,
        dim_factor=10,
        num_layer=PARAMS["walk_length"],
        time_decay_weight=PARAMS["decay_rate"],
        device="cpu",
        use_matrix=False,
        beginning_time=stream["time"][0],
        not_scale=False,
        enforce_dim=PARAMS["projection_width"],
    )
    encoder = tpnet.TPNet(
        node_raw_features=stream["node_features"],
        edge_raw_features=stream["edge_features"],
        neighbor_sampler=import_module("utils.utils").get_neighbor_sampler(data, "recent"),
        time_feat_dim=PARAMS["time_width"],
        dropout=0.0,
        random_projections=projections,
        num_layers=PARAMS["layers"],
        num_neighbors=PARAMS["neighbors"],
        device="cpu",
    )
    widths = [PARAMS["width"]] * 3
    head = import_module("models.modules").LinkPredictor_v1(*widths, 1, projections, False)
    model = nn.Sequential(encoder, head)
    for weights in model.parameters():
        if weights.requires_grad:  # away from the ones and zeros that would hide a mistake
            weights.data += 0.1 * torch.randn_like(weights)
    return model


def replay(model: Any, stream: dict[str, np.ndarray]) -> torch.Tensor:  # [E, 2]
    """Scores each batch and then observes it, as in training but without changing the weights."""
    (encoder, head), logits = model, []
    embed = encoder.compute_src_dst_node_temporal_embeddings
    for start in range(0, EVENTS, BATCH):
        keys = ("src", "dst", "negative", "time")
        src, dst, negative, time = (stream[key][start : start + BATCH] for key in keys)
        columns = [head(src, each, *embed(src, each, time)) for each in (dst, negative)]
        logits.append(torch.cat(columns, 1))
        encoder.random_projections.update(src, dst, time)
    return torch.cat(logits)


def golden() -> dict[str, Any]:
    stream = random_stream()
    blank = stream | {key: 0 * stream[key] for key in ("node_features", "edge_features")}
    logits = replay(model := build(stream), stream)
    torch.autograd.backward(logits.sum())
    tensors = {"logits": logits, "logits_featureless": replay(build(blank), blank)}
    tensors["walks"] = torch.stack(list(model[0].random_projections.random_projections), 1)
    for name, weights in model.named_parameters():
        if weights.requires_grad:
            tensors |= {f"w.{name}": weights, f"grad.{name}": weights.grad}
    arrays = {key: tensor.detach().numpy() for key, tensor in tensors.items()}
    settings = {f"hp.{key}": value for key, value in (PARAMS | {"batch_size": BATCH}).items()}
    return stream | arrays | settings


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Makes TPNet's golden file.")
    parser.add_argument("checkout", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    sys.path.insert(0, str(arguments.checkout))
    np.savez_compressed(arguments.output, **golden())
