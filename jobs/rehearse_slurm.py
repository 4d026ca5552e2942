"""Runs jobs/slurm.sbatch on a real SLURM, whose two nodes are namespaces of one Linux machine.

A two-node job runs the config undisturbed, while other jobs of the same user start and end on
the same nodes. Another is preempted, then cut by its time limit, and must give the same results. It
needs Debian's slurm-wlm and munge, and two cores. Its arguments are those of `tgsweep launch`.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd

from jobs.namespaces import HEAD, LAPTOP, ROOT, WORKER, rehearse, shell, start_host, wait_for

# Without cgroups, which would be the real machine's.
CONFIG = """
ClusterName=rehearsal
SlurmctldHost=laptop({laptop})
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=one NodeAddr={one} CPUs=2 RealMemory=8000
NodeName=two NodeAddr={two} CPUs=2 RealMemory=8000
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""
SMALL = ["grid", "--set", "models=edgebank"]


def start_slurm(scratch: Path) -> None:
    (folder := scratch / "slurm").mkdir()
    (folder / "conf").write_text(CONFIG.format(laptop=LAPTOP, one=HEAD, two=WORKER, folder=folder))
    (folder / "hosts").write_text(
        f"127.0.0.1 localhost\n{LAPTOP} laptop\n{HEAD} one\n{WORKER} two\n"
    )
    os.environ["SLURM_CONF"] = str(folder / "conf")
    files = " ".join(
        f"--{name}-file={folder}/munge.{name}" for name in ("key", "log", "pid", "seed")
    )
    shell(f"hostname laptop; mount --bind {folder}/hosts /etc/hosts")
    shell(f"mungekey --keyfile={folder}/munge.key; munged --force --socket={folder}/munge {files}")
    with (folder / "log").open("w") as log:
        subprocess.Popen(["slurmctld", "-D"], stdout=log, stderr=log)
    for address, name in ((HEAD, "one"), (WORKER, "two")):
        start_host(scratch, address, name, f"slurmd -D >> {folder}/log 2>&1")
    wait_for("both nodes are idle", lambda: shell("sinfo -h -p usual -o '%D %t'") == "2 idle\n")


class Job:
    """A job with one CPU on each node, which writes the sweep folder of its name."""

    def __init__(self, name: str, arguments: list[str], nodes: int = 2) -> None:
        self.folder, self._log = Path(name, "sweep"), Path(name, "log")
        Path(name).mkdir()
        options = f"--parsable --nodes={nodes} -c 1 --mem=4000 --chdir={name} --output=log"
        launch = shlex.join([*arguments, "--out", "sweep"])
        self.id = shell(f"sbatch {options} {ROOT}/jobs/slurm.sbatch {launch}").strip()

    def field(self, name: str) -> str:
        return re.findall(rf"\b{name}=(\S+)", shell(f"scontrol show job {self.id}"))[0]

    def trials(self) -> int:
        assert self.field("JobState") not in ("FAILED", "TIMEOUT", "COMPLETED"), self.log()
        return len(list(self.folder.glob("trials/*.json")))

    def log(self) -> str:
        return self._log.read_text()

    def restarted(self, why: str, times: int) -> None:
        wait_for(why, lambda: self.trials() and self.field("Restarts") == str(times))
        wait_for("it is queued again", lambda: self.field("JobState") == "PENDING")
        # SLURM would wait two minutes, so that the new start is not taken for the old one.
        shell(f"scontrol update job={self.id} StartTime=now+10 TimeLimit=60")

    def finish(self) -> pd.DataFrame:
        ended = ("COMPLETED", "FAILED", "TIMEOUT")
        wait_for(f"job {self.id} has ended", lambda: self.field("JobState") in ended, 3600)
        print(self.log(), flush=True)
        assert self.field("JobState") == "COMPLETED", shell("tail -n 50 ../slurm/log")
        return pd.read_csv(self.folder / "results.csv")


def steps(scratch: Path) -> None:
    start_slurm(scratch)
    arguments = sys.argv[1:] or ["grid"]
    whole, beside = Job("whole", arguments), Job("beside", SMALL)
    beside.finish()
    Job("single", SMALL, nodes=1).finish()
    [head] = set(re.findall(r"start --block --address=(\S+)", shell("ps -eww -o args")))
    shell(f"RAY_AUTH_TOKEN=another ray status --address {head} 2>&1 | grep -i 'invalid.*token'")
    print("== its head refuses another token", flush=True)
    assert whole.field("JobState") == "RUNNING", "it did not outlast the job beside it"
    results = whole.finish()
    assert set(pd.read_csv(whole.folder / "trials.csv")["node"]) == {HEAD, WORKER}
    left = [*scratch.glob("10.*/tmp/tgsweep-*"), *scratch.glob("10.*/tmp/ray")]
    assert not left, left

    cut = Job("cut", arguments)
    wait_for("it has begun", lambda: cut.trials() > 2)
    shell("sbatch --partition=urgent --nodes=2 --exclusive --mem=8000 --wrap true")
    cut.restarted("it is preempted", 1)
    before = cut.trials()
    wait_for("it goes on", lambda: cut.trials() > before)
    # SLURM sends the warning once fewer than three minutes are left.
    shell(f"scontrol update job={cut.id} EndTime=now+170")
    cut.restarted("its time is up", 2)
    assert "every running trial has a checkpoint" in cut.log()
    pd.testing.assert_frame_equal(cut.finish(), results, check_exact=True)
    print(f"== complete: the same {len(results)} results after two restarts")


if __name__ == "__main__":
    rehearse(steps)
