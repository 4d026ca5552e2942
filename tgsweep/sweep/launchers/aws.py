"""Gives an AWS cluster's workers the image that its head was started from.

`cluster.yaml` names its image by an SSM parameter, which EC2 resolves with the caller's rights. The
role that Ray makes for the head may not read SSM, so the head runs this on its copy of that file.
"""

import json
import sys
from pathlib import Path

import boto3


def use_image_of_head(file: Path) -> None:
    config = json.loads(file.read_bytes())
    wanted = {
        "tag:ray-cluster-name": config["cluster_name"],
        "tag:ray-node-type": "head",
        "instance-state-name": "running",
    }
    filters = [{"Name": name, "Values": [value]} for name, value in wanted.items()]
    ec2 = boto3.resource("ec2", region_name=config["provider"]["region"])
    [head] = ec2.instances.filter(Filters=filters)
    nodes = {name: kind["node_config"] for name, kind in config["available_node_types"].items()}
    of_head = nodes.pop(config["head_node_type"])["ImageId"]
    for node in nodes.values():
        if node["ImageId"] == of_head:
            node["ImageId"] = head.image_id
    draft = file.with_suffix(".draft")  # a running autoscaler reads the file every few seconds
    draft.write_text(json.dumps(config))
    draft.chmod(file.stat().st_mode)
    draft.replace(file)


if __name__ == "__main__":
    use_image_of_head(Path(sys.argv[1]))
