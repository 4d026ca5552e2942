"""Checks jobs/rayjob.yaml as far as one machine without Kubernetes can.

The manifest must fit KubeRay's schema, whose path is the argument: ray.io_rayjobs.yaml, from
ray-operator/config/crd/bases in KubeRay's repository. Its worker group then goes to Ray's fake
autoscaling cluster, where a sweep that is sent by URL has to scale simulated GPUs from zero.
"""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import jsonschema  # type: ignore[import-untyped]
import pandas as pd
from ray.autoscaler._private.kuberay.autoscaling_config import (
    _derive_autoscaling_config_from_ray_cr,
)
from ruamel.yaml import YAML

from jobs.fake_cluster import fake_cluster
from jobs.namespaces import ROOT, rehearse, shell

MANIFEST = ROOT / "jobs/rayjob.yaml"
SWEEP = {
    "datasets": [{"generator": "conversations", "nodes": 40, "events": 600}],
    "models": ["edgebank", {"name": "jodie", "params": {"epochs": 2, "width": 8, "time_width": 8}}],
    "seeds": 2,
    "resources": {"trials_per_gpu": 1},
}


def closed(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema with unknown fields forbidden, as by `kubectl --validate=strict`."""
    if "items" in schema:
        return schema | {"items": closed(schema["items"])}
    fields = {name: closed(each) for name, each in schema.get("properties", {}).items()}
    return schema | {"properties": fields, "additionalProperties": False} if fields else schema


def check_schema(_: Path) -> None:
    yaml = YAML(typ="safe")
    definition, manifest = yaml.load(Path(sys.argv[1])), yaml.load(MANIFEST)
    versions = {each["name"]: each["schema"] for each in definition["spec"]["versions"]}
    schema = closed(versions[manifest["apiVersion"].split("/")[1]]["openAPIV3Schema"])
    jsonschema.validate(manifest, schema, jsonschema.Draft4Validator)
    manifest["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["maxReplica"] = 1
    assert not jsonschema.Draft4Validator(schema).is_valid(manifest), "a misspelling passes"
    print("== the manifest fits KubeRay's schema", flush=True)


def gpu_group(max_workers: int) -> dict[str, Any]:
    """The node type that Ray's autoscaler makes of the manifest's worker group."""
    spec = YAML(typ="safe").load(MANIFEST)["spec"]["rayClusterSpec"]
    cluster = {"metadata": {"name": "tgsweep", "namespace": "default"}, "spec": spec}
    group = _derive_autoscaling_config_from_ray_cr(cluster)["available_node_types"]["gpu"]
    del group["resources"]["memory"]  # which the fake provider does not take
    return group | {"max_workers": max_workers}


def steps(_: Path) -> None:
    Path("study.yaml").write_text(json.dumps(SWEEP))
    simulator = os.pathsep.join([str(ROOT / "tests/simulated_gpu"), str(ROOT)])
    with fake_cluster(head_cpus=0, PYTHONPATH=simulator) as cluster:
        cluster.allow({"gpu": gpu_group(max_workers=2)})
        print(shell(f"tgsweep launch study.yaml --address {cluster.url}"))
        log = (cluster.home / "session_latest/logs/monitor.log").read_text()
    trials = pd.read_csv("sweeps/study/trials.csv")
    assert trials["state"].tolist() == ["done"] * 3
    assert (trials["captured_steps"] > 0).tolist() == [False, True, True]
    assert len(re.findall("->RAY_RUNNING .*type=gpu", log)) == 2, log
    print("== complete: two GPU nodes were started from zero, and trained the neural model")


if __name__ == "__main__":
    rehearse(steps, check_schema)
