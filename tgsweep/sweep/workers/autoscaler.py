"""What Ray's autoscaler says of the nodes that it has been asked for.

Ray has no public interface for this, so it is read from where `ray status` reads it.
"""

import json
import time
from collections import Counter
from dataclasses import dataclass, field

from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
from ray.experimental.internal_kv import internal_kv_get_gcs_client

_LOGS = "see monitor.log and monitor.out in Ray's logs on the head"
_RECENT_SECONDS = 30  # of a failed launch; version 2 lists old ones too, and retries every round


@dataclass
class AutoscalerStatus:
    """The autoscaler's latest report. Nodes go by the names of their types."""

    starting: set[str] = field(default_factory=set)
    failed: dict[str, str] = field(default_factory=dict)  # with the reason
    infeasible: Counter[str] = field(default_factory=Counter)  # requests, by resource

    def explanation(self, resource: str) -> str:
        """A sentence on why no node with that resource has joined, or an empty string."""
        if self.failed:
            kind, reason = min(self.failed.items())
            return f"The autoscaler cannot start a node of type {kind}: {reason}"
        if self.starting:
            return f"The autoscaler is starting nodes of type {', '.join(sorted(self.starting))}."
        if self.infeasible[resource]:
            return f"The autoscaler may add no node with enough {resource}s."
        return ""


def is_version_2() -> bool:
    return is_autoscaler_v2(fetch_from_server=True)


def autoscaler_status() -> AutoscalerStatus:
    return _status_of_version_2() if is_version_2() else _status_of_version_1()


def _status_of_version_1() -> AutoscalerStatus:
    stored = internal_kv_get_gcs_client().internal_kv_get(DEBUG_AUTOSCALING_STATUS.encode(), None)
    if not (report := json.loads(stored or "{}").get("autoscaler_report")):
        return AutoscalerStatus()
    status = AutoscalerStatus({kind for _, kind, _ in report["pending_nodes"]})
    status.starting.update(report["pending_launches"])
    status.failed = {kind: f"its setup failed; {_LOGS}" for _, kind in report["failed_nodes"]}
    for kind, record in report["node_availability_summary"]["node_availabilities"].items():
        if refusal := record["unavailable_node_information"]:
            status.failed[kind] = f"{refusal['category']}: {refusal['description']}"
    return status


def _status_of_version_2() -> AutoscalerStatus:
    reply = GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status())
    state = reply.autoscaling_state
    pending = (*state.pending_instance_requests, *state.pending_instances)
    status = AutoscalerStatus({each.ray_node_type_name for each in pending})
    for each in state.failed_instance_requests:
        if time.time() - each.failed_ts < _RECENT_SECONDS:
            status.failed[each.ray_node_type_name] = f"{each.reason.rstrip(': ')}; {_LOGS}"
    for request in state.infeasible_resource_requests:
        status.infeasible.update(request.resources_bundle.keys())
    return status
