"""Runs `ray up cluster.yaml`, unchanged, against a mock of EC2, IAM and SSM with no network.

The head is a namespace, where the setup commands and the autoscaler run for real. The mock refuses
GPU nodes, as AWS does for a new account, and a sweep has to say so within a minute. It needs what
`jobs.rehearse_cluster` does, and `uv run --extra cluster --with 'moto[server]'`.
"""

import math
import os
import re
import subprocess
import threading
import time
from pathlib import Path
from typing import Any

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.test import Client

from jobs.namespaces import (
    HEAD,
    LAPTOP,
    ROOT,
    fill_uv_cache,
    rehearse,
    shell,
    start_ssh_host,
    wait_for,
)

PARAMETER = (
    "/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
)
REFUSAL = "MaxSpotInstanceCountExceeded"
AWS = {
    "AWS_ENDPOINT_URL": f"http://{LAPTOP}:5000",
    "AWS_DEFAULT_REGION": "us-west-2",
    "AWS_ACCESS_KEY_ID": "made-up",
    "AWS_SECRET_ACCESS_KEY": "made-up",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class Cloud:
    """moto, with what it lacks: `resolve:ssm`, a quota, and instances that can be reached."""

    def __init__(self) -> None:
        self.launches: list[dict[str, str]] = []
        self.first_refusal = math.inf
        self._moto = Client(DomainDispatcherApplication(create_backend_app))

    def answer(self, request: Request) -> Response:
        body: Any = request.get_data()
        if (form := request.form.to_dict()).get("Action") == "RunInstances":
            self.launches.append(form | {"caller": request.remote_addr or ""})
            if "InstanceMarketOptions.MarketType" in form:
                self.first_refusal = min(self.first_refusal, time.monotonic())
                error = f"<Code>{REFUSAL}</Code><Message>Max spot instance count exceeded</Message>"
                return Response(
                    f"<Response><Errors><Error>{error}</Error></Errors></Response>", 400
                )
            # moto keeps the names under /aws to itself.
            name = form["ImageId"].replace("resolve:ssm:", "/public")
            body = form | {
                "ImageId": boto3.client("ssm").get_parameter(Name=name)["Parameter"]["Value"]
            }
        headers = [each for each in request.headers if each[0] != "Content-Length"]
        answer = self._moto.post(request.path, data=body, headers=headers)
        text = re.sub(r"(<(?:privateIpAddress|ipAddress)>)[\d.]+", rf"\g<1>{HEAD}", answer.text)
        return Response(text, answer.status_code, content_type=answer.content_type)


class Quiet(WSGIRequestHandler):
    def log_request(self, *_: object) -> None:
        pass


def steps(scratch: Path) -> None:
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(AWS, MOTO_IAM_LOAD_MANAGED_POLICIES="true")
    cloud = Cloud()
    server = make_server(
        LAPTOP, 5000, Request.application(cloud.answer), True, request_handler=Quiet
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    image = boto3.client("ec2").describe_images()["Images"][0]["ImageId"]
    boto3.client("ssm").put_parameter(Name=f"/public{PARAMETER}", Value=image, Type="String")
    start_ssh_host(scratch, HEAD, "head", **AWS)

    with Path("up.log").open("w") as log:
        up = subprocess.Popen(["ray", "up", "-y", "cluster.yaml"], cwd=ROOT, stdout=log, stderr=log)
    wait_for("the head is asked for", lambda: cloud.launches or up.poll() is not None)
    shell(f"ssh-keygen -y -f ~/.ssh/ray-autoscaler_us-west-2.pem >> {scratch}/key.pub")
    assert up.wait() == 0, Path("up.log").read_text()
    [head] = cloud.launches
    assert (head["InstanceType"], head["ImageId"]) == ("m6i.2xlarge", f"resolve:ssm:{PARAMETER}")
    profile = boto3.resource("iam").InstanceProfile(head["IamInstanceProfile.Arn"].split("/")[-1])
    for policy in profile.roles[0].attached_policies.all():
        allows_ssm = "ssm:" in str(policy.default_version.document)
        print(f"== the head's role has {policy.policy_name}; allows SSM: {allows_ssm}")

    command = ["tgsweep", "launch", "grid", "--address", str(ROOT / "cluster.yaml")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as launch:
        (patience := threading.Timer(300, launch.kill)).start()
        line = ""
        for line in launch.stdout or ():
            print(line, end="", flush=True)
            if line.startswith("Waiting for a GPU") and REFUSAL in line:
                break
        patience.cancel()
        launch.kill()
    assert REFUSAL in line
    seconds = time.monotonic() - cloud.first_refusal
    assert seconds < 60
    for worker in cloud.launches[1:]:
        assert (worker["caller"], worker["InstanceType"], worker["ImageId"]) == (
            HEAD,
            "g6.xlarge",
            image,
        )
        assert worker["InstanceMarketOptions.MarketType"] == "spot"
        assert worker["BlockDeviceMapping.1.Ebs.VolumeSize"] == "256"
    zones = len({worker["SubnetId"] for worker in cloud.launches[1:]})
    shell(f"cd {ROOT}; ray down -y cluster.yaml")
    assert {each.state["Name"] for each in boto3.resource("ec2").instances.all()} == {"terminated"}
    print(
        f"== complete: spot GPU nodes refused in {zones} zones, and reported after {seconds:.0f} s"
    )


if __name__ == "__main__":
    rehearse(steps, fill_uv_cache)
