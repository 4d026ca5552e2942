"""Running the command in a process of its own."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

COMMAND = [sys.executable, "-m", "tgsweep"]
ENVIRONMENT = {
    **{key: value for key, value in os.environ.items() if not key.startswith(("MLFLOW_", "RAY_"))},
    "RAY_ADDRESS": "local",
}


def tgsweep(*arguments, cwd=None, status=0, prefix=(), **environment):
    run = subprocess.run(
        [*prefix, *COMMAND, *arguments],
        cwd=cwd,
        env=ENVIRONMENT | environment,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert run.returncode == status, run.stdout + run.stderr
    return run.stdout + run.stderr


@contextmanager
def running(command, cwd=None, **environment):
    process = subprocess.Popen(
        command,
        cwd=cwd,
        env=ENVIRONMENT | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    with process:
        try:
            yield process
        finally:
            kill(process)


def descendants(process):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(process.pid).children(recursive=True)
    return []


def kill(process):
    if process.poll() is None:
        for each in [process, *descendants(process)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()


def wait_for(condition):
    for _ in range(6000):
        with suppress(OSError):
            if result := condition():
                return result
        time.sleep(0.02)
    raise TimeoutError
