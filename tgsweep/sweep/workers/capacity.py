"""The room for workers in a cluster."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ray
from ruamel.yaml import YAML

from tgsweep.sweep.workers.autoscaler import is_version_2

Node = Mapping[str, float]  # its resources
_AUTOSCALER_CONFIG = "~/ray_bootstrap_config.yaml"  # `ray up` leaves it on the head
_ASKED_AHEAD = 8  # workers beyond the live nodes' room, where the limits are unknown


class Capacity:
    """Counts the resources of the live nodes, and of those that an autoscaler may add.

    Attributes:
        unknown: Whether the autoscaler's node types are hidden from the driver, as under KubeRay.
            The way to learn them is then to ask for workers.
    """

    def __init__(self, autoscaled: bool) -> None:
        path = Path(_AUTOSCALER_CONFIG).expanduser()
        self._possible = (
            possible_nodes(YAML(typ="safe").load(path)) if autoscaled and path.is_file() else []
        )
        self.unknown = autoscaled and not any(self._possible) and is_version_2()
        self.refresh()

    def refresh(self) -> None:
        self._live: dict[str, Node] = {
            node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]
        }

    def most(self, resource: str) -> float:
        """The largest amount of a resource on any one node that is known."""
        return max(node.get(resource, 0) for node in [{}, *self._live.values(), *self._possible])

    def memory_mb(self, node_id: str) -> float:
        """A node's memory for workers, which leaves out its object store."""
        if node_id not in self._live:
            self.refresh()
        return _memory_mb(self._live.get(node_id, {}))

    def workers(self, gpu: bool, threads: int, memory_mb: float = 1) -> int:
        """How many to ask for at most. A node has the memory for one CPU worker of any size."""

        def fit(node: Node) -> int:
            in_memory = max(1, _memory_mb(node) / memory_mb)
            return int(node.get("GPU", 0) if gpu else min(node.get("CPU", 0) // threads, in_memory))

        known = max(sum(map(fit, nodes)) for nodes in (self._live.values(), self._possible))
        return known + _ASKED_AHEAD * self.unknown


def possible_nodes(config: Mapping[str, Any]) -> list[Node]:
    """The head and as many workers as may be started, those with the most GPUs first."""
    kinds = config.get("available_node_types", {})
    workers = [
        kind.get("resources", {})
        for kind in kinds.values()
        for _ in range(min(kind.get("max_workers", 0), config.get("max_workers", 0), 10_000))
    ]
    workers.sort(key=lambda node: (-node.get("GPU", 0), -node.get("CPU", 0)))
    head = kinds.get(config.get("head_node_type"), {}).get("resources", {})
    return [head, *workers[: config.get("max_workers", 0)]]


def _memory_mb(node: Node) -> float:
    return node.get("memory", math.inf) / 1e6
