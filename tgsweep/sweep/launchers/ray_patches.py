"""The two places where Ray has no public setting for staying on this machine."""

from contextlib import ExitStack
from unittest.mock import patch

from tgsweep.errors import ClusterError


def patched_ray(embedded: bool, loopback: bool) -> ExitStack:
    """Patches Ray's private modules until the returned context ends.

    Ray reads its constants from the environment once, and may have been imported already. Its API
    server asks cloud metadata addresses where it is, even with the dashboard and usage reports off.
    """
    constants = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": False, "ENABLE_RAY_CLUSTER": not loopback}
    values: dict[str, object] = {f"ray_constants.{name}": each for name, each in constants.items()}
    if embedded:
        values["node.Node.start_api_server"] = lambda *_, **__: None
    with ExitStack() as patches:
        for name, value in values.items():
            try:
                patches.enter_context(patch(f"ray._private.{name}", value))
            except (AttributeError, ImportError) as error:
                problem = f"this Ray has no {name}, so it cannot be kept off the network"
                raise ClusterError(f"{problem}; install the version in uv.lock") from error
        return patches.pop_all()
