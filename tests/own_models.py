"""Models as users write them, sound and faulty, for the tests that name them in a config."""

import os

import torch

import tgsweep


class Geometric(tgsweep.Model):
    """A node's embedding is a GraphSAGE layer over its latest contacts."""

    def __init__(self, config, graph):
        from torch_geometric.nn import SAGEConv

        super().__init__(config, graph)
        self.table = torch.nn.Embedding(graph.nodes + 1, 8)
        self.layer = SAGEConv(8, 8)

    def score(self, past, queries):
        nodes = torch.cat([queries.src[:, None], queries.candidates], 1)  # [Q, 1 + C]
        near = past.neighbors(nodes, 4)
        receiver = near.valid.flatten(0, 1).nonzero()[:, 0]
        edges = torch.stack([torch.arange(len(receiver), device=nodes.device), receiver])
        both = self.table(near.node[near.valid]), self.table(nodes.flatten())
        embedded = self.layer(both, edges).unflatten(0, nodes.shape)
        return (embedded[:, :1] * embedded[:, 1:]).sum(-1)


class Embeddings(tgsweep.Model):
    capturable = True

    def __init__(self, config, graph):
        super().__init__(config, graph)
        self.table = torch.nn.Embedding(graph.nodes + 1, 4)

    def score(self, past, queries):
        return (self.table(queries.src)[:, None] * self.table(queries.candidates)).sum(-1)


class Scheduled(Embeddings):
    """Its temperature is kept in Python, so a graph would freeze it."""

    temperature = 1.0

    def score(self, past, queries):
        self.temperature *= 0.9 if self.training else 1
        return super().score(past, queries) * (self.temperature if self.training else 1)


class WronglyCapturable(Scheduled):
    capturable = True


class Synchronizes(Embeddings):
    """No operator shows this wait, so it is the capture itself that fails."""

    capturable = True

    def score(self, past, queries):
        if queries.src.is_cuda:
            torch.cuda.synchronize()
        return super().score(past, queries)


class OutOfRange(Embeddings):
    """On a GPU this is a device-side assert."""

    capturable = True

    def score(self, past, queries):
        self.table(queries.src + 10**6)
        return super().score(past, queries)


class Exits(tgsweep.Model):
    def score(self, past, queries):
        os._exit(1)
