"""Runs deploy/train.sbatch on a real Slurm, whose three nodes are hosts of the made-up network."""

import os
import re
import signal
import subprocess
from pathlib import Path

from .job import ROOT, Job
from .network import Network

NODES = ["node1", "node2", "node3"]
CONFIGURATION = """\
ClusterName=check
SlurmctldHost=head
SlurmUser=root
AuthInfo=socket=/run/slurm/munge.socket
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/spool-%n
SlurmdPidFile=/run/slurm/%n.pid
SlurmctldPidFile=/run/slurm/head.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
MailProg=/bin/true
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName=node[1-3] CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""


class Slurm:
    def __init__(self, job: Job, network: Network) -> None:
        self.job, self.head = job, network.add("head")
        folder = Path("/run/slurm")
        folder.mkdir()
        family = "CommunicationParameters=EnableIPv6,DisableIPv4\n" if network.is_ipv6 else ""
        (folder / "slurm.conf").write_text(CONFIGURATION + family)
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        self.env = job.env | {"SLURM_CONF": str(folder / "slurm.conf")}
        kinds = ["key", "pid", "seed"]
        munge = ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket"]
        munge += [f"--{kind}-file={folder}/munge.{kind}" for kind in kinds]
        self.head.start(munge, job.logs / "munged")
        job.wait_until((folder / "munge.socket").exists, "munged")
        nodes = [network.add(name) for name in NODES]
        self.head.start(["slurmctld", "-D"], job.logs / "slurmctld", env=self.env)
        for node in nodes:
            node.start(["slurmd", "-D"], job.logs / node.name, env=self.env)

    def call(self, *command: str) -> str:
        return subprocess.check_output(
            [*self.head.enter(), *command], cwd=self.job.folder, env=self.env, text=True, timeout=90
        ).strip()

    def submit(self, *arguments: str) -> str:
        shape = [f"--nodes={len(NODES)}", "--ntasks-per-node=2", "--output=log/batch"]
        script = str(ROOT / "deploy" / "train.sbatch")
        return self.call("sbatch", "--parsable", *shape, script, *arguments)

    def field(self, number: str, name: str) -> str:
        return re.findall(rf"\b{name}=(\S+)", self.call("scontrol", "show", "job", number))[0]

    def wait_for(self, number: str, state: str) -> None:
        def is_there() -> bool:
            now = self.field(number, "JobState")
            self.job.check(now == state or now not in ["FAILED", "COMPLETED"], f"the job is {now}")
            return now == state

        self.job.wait_until(is_there, f"the job to be {state}")


def crash(task: int) -> None:
    """Only this script's processes can be seen from here."""
    for pid in subprocess.check_output(["pgrep", "-x", "oarlock"], text=True, timeout=60).split():
        if f"SLURM_PROCID={task}" in Path(f"/proc/{pid}/environ").read_text().split("\0"):
            os.kill(int(pid), signal.SIGKILL)


def train(job: Job, network: Network) -> None:
    job.reset()
    slurm = Slurm(job, network)
    number = slurm.submit("job.toml", "--fresh")
    for task in [3, 0]:
        job.wait_for_progress()
        crash(task)
    job.wait_for_progress()
    job.check(job.log("batch").count("starting it again") == 2, "two tasks were not restarted")
    # What Slurm sends near the time limit.
    slurm.call("scancel", "--batch", "--signal=USR1", number)
    slurm.wait_for(number, "PENDING")
    job.check(not job.is_finished(), "the job ended before it was requeued")
    job.check("stopping after a checkpoint" in job.log("batch"), "the servers were not signalled")
    # Slurm holds a requeued job back for two minutes. Its nodes refuse it within the same second.
    slurm.call("scontrol", "update", f"JobId={number}", "StartTime=now+3")
    slurm.wait_for(number, "COMPLETED")
    job.check(not (job.output / "earlier").exists(), "--fresh set the job's own run aside")
    job.check_result("train.sbatch, with --fresh, two tasks killed and the job requeued")

    number = slurm.submit("job.toml", "--set=no_such_key=1")
    slurm.wait_for(number, "FAILED")
    job.check(slurm.field(number, "ExitCode") == "2:0", "a mistake did not give exit code 2")
    print("train.sbatch: a mistake in the job file is not retried", flush=True)
