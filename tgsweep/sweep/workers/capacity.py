"""The room for workers in a cluster."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ray
from ruamel.yaml import YAML

Node = Mapping[str, float]  # its resources
_AUTOSCALER_CONFIG = "~/ray_bootstrap_config.yaml"  # `ray up` leaves it on the head


class Capacity:
    """Counts the resources of the live nodes, and of those that an autoscaler may add."""

    def __init__(self, autoscaled: bool) -> None:
        path = Path(_AUTOSCALER_CONFIG).expanduser()
        self._possible = (
            possible_nodes(YAML(typ="safe").load(path)) if autoscaled and path.is_file() else []
        )
        self.refresh()

    def refresh(self) -> None:
        self._live: list[Node] = [node["Resources"] for node in ray.nodes() if node["Alive"]]

    def most(self, resource: str) -> float:
        """The largest amount of a resource on any one node."""
        return max(node.get(resource, 0) for node in [{}, *self._live, *self._possible])

    def workers(self, gpu: bool, threads: int) -> int:
        def fit(node: Node) -> int:
            return int(node.get("GPU", 0) if gpu else node.get("CPU", 0) // threads)

        return max(sum(map(fit, nodes)) for nodes in (self._live, self._possible))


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
