"""Runs the pods of deploy/kubernetes as processes, each on a host of its own."""

import json
import os
import secrets
import signal
import subprocess
from typing import Any

from . import manifests
from .job import DEADLINE_S, Job
from .manifests import Pod
from .network import Network, sh

SECRETS = {f"secret/{n}": {"token": secrets.token_hex(32)} for n in ["oarlock", "oarlock-serve"]}


class Pods:
    """Stands in for the controllers and the kubelet. The job's folder is the shared volume."""

    def __init__(self, job: Job, network: Network, manifest: str, *flags: str) -> None:
        self.job, self.network, self.flags = job, network, flags
        self.documents = manifests.read(manifest)
        self.pods: dict[str, Pod] = {}
        self.running: dict[str, subprocess.Popen] = {}
        self.ended: dict[str, int] = {}
        self.apply(self.documents)

    def apply(self, documents: list[Any]) -> None:
        """Starts the pods that are new, and deletes those that are no longer wanted."""
        maps = [document for document in documents if document["kind"] == "ConfigMap"]
        self.stores = SECRETS | {f"configMap/{m['metadata']['name']}": m["data"] for m in maps}
        before, self.pods = self.pods, {pod.name: pod for pod in manifests.pods(documents)}
        if not before:
            for pod in self.pods.values():
                sh("chown", "-R", pod.spec["securityContext"]["runAsUser"], self.job.folder)
        for pod in self.pods.values():
            if pod.name not in before:
                self.start(pod)
        going = before.keys() - self.pods.keys()
        for name in going:
            self.evict(name)
        for name in going:
            self.running.pop(name).wait(DEADLINE_S)

    def start(self, pod: Pod) -> None:
        host = self.network.add(pod.name, *pod.dns_names)
        env = pod.environment(host.address, self.stores)
        mounts = [mount["mountPath"] for mount in pod.container["volumeMounts"]]
        self.job.check(pod.container["workingDir"] in mounts, f"{pod.name} works off the volume")
        user = pod.spec["securityContext"]
        container = [
            *("unshare", "--pid", "--fork", "--kill-child", "setpriv", "--clear-groups"),
            *(f"--reuid={user['runAsUser']}", f"--regid={user['runAsGroup']}"),
            *pod.command(env),
            *self.flags,
        ]
        log = self.job.logs / pod.name
        self.running[pod.name] = host.start(
            container, log, cwd=self.job.folder, env=self.job.env | env
        )

    def reconcile(self) -> None:
        for name, process in list(self.running.items()):
            if (code := process.poll()) is None:
                continue
            del self.running[name]
            if self.pods[name].is_replaced_after(code):
                print(f"  {name} exited {code}, and is replaced", flush=True)
                self.start(self.pods[name])
            else:
                self.ended[name] = code

    def keep_running(self) -> None:
        self.reconcile()
        self.job.check(not any(self.ended.values()), f"the job failed: {self.ended}")

    def first_process(self, name: str) -> int:
        return self.child_of(self.running[name].pid)

    def child_of(self, pid: int) -> int:
        """Waits for it, as a pod that has just been replaced has none yet."""

        def found() -> bytes:
            return subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, timeout=60).stdout

        self.job.wait_until(found, "a pod to start its process")
        return int(found())

    def crash(self, name: str) -> None:
        os.kill(self.child_of(self.first_process(name)), signal.SIGKILL)

    def evict(self, name: str) -> None:
        os.kill(self.first_process(name), signal.SIGTERM)

    def finish(self) -> None:
        def have_ended() -> bool:
            self.keep_running()
            return not self.running

        self.job.wait_until(have_ended, "every pod to end")

    def request(self, name: str, port: str, path: str, *flags: str) -> str | None:
        """Asks from another host, as the kubelet does. None unless the answer is a success."""
        ports = {each["name"]: each["containerPort"] for each in self.pods[name].container["ports"]}
        node = self.network.named.get("node") or self.network.add("node")
        curl = ["curl", "--silent", "--fail", "--max-time", "20", *flags]
        command = [*node.enter(), *curl, f"http://{name}:{ports[port]}{path}"]
        done = subprocess.run(command, env=self.job.env, capture_output=True, text=True, timeout=60)
        return done.stdout if done.returncode == 0 else None

    def pass_probes(self) -> None:
        gets = [
            (pod.name, probe["httpGet"]["port"], probe["httpGet"]["path"])
            for pod in self.pods.values()
            for key, probe in pod.container.items()
            if key.endswith("Probe")
        ]
        for get in dict.fromkeys(gets):
            self.wait_for_answer(*get)

    def wait_for_holders(self, servers: int, trainers: int) -> None:
        """Asks the status page, wherever it is."""

        def is_settled_on(name: str) -> bool:
            status = self.request(name, "status", "/status.json", *bearer("oarlock"))
            job = json.loads(status)["placement"] if status else None
            wanted = (True, list(range(servers)), trainers, 0)
            fields = ["is_settled", "holders", "trainers", "shards_with_one_holder"]
            return job is not None and tuple(job[field] for field in fields) == wanted

        def is_settled() -> bool:
            self.keep_running()
            self.job.check(not self.job.is_finished(), "the job ended before it had settled")
            return any(is_settled_on(name) for name in list(self.pods)[:servers])

        self.job.wait_until(is_settled, f"{servers} servers and {trainers} trainers")

    def wait_for_answer(self, *request: str) -> None:
        self.job.wait_until(lambda: self.request(*request) is not None, " ".join(request[:3]))


def bearer(secret: str) -> list[str]:
    return ["--header", f"Authorization: Bearer {SECRETS[f'secret/{secret}']['token']}"]


def train(job: Job, network: Network, manifest: str) -> None:
    job.reset()
    pods = Pods(job, network, manifest, "--fresh")
    first_server, second_server, *_, first_trainer, second_trainer = pods.pods
    pods.pass_probes()
    pods.wait_for_answer(first_server, "status", "/", *bearer("oarlock"))
    pods.wait_for_answer(first_trainer, "metrics", "/metrics", *bearer("oarlock"))
    job.wait_for_progress(pods.keep_running)
    pods.crash(first_trainer)
    pods.evict(second_trainer)
    job.wait_for_progress(pods.keep_running)
    pods.crash(second_server)
    job.wait_for_progress(pods.keep_running)
    pods.evict(first_server)
    pods.running[first_server].wait(DEADLINE_S)
    job.wait_for_progress(pods.keep_running)
    for name in pods.pods:
        pods.crash(name)
    pods.finish()
    job.check(not (job.output / "earlier").exists(), "--fresh set the job's own run aside")
    job.check(job.summary()["restarts"] > 0, "nothing was restarted")
    job.check_result(f"{manifest}, with --fresh, and pods killed and evicted, then all at once")


def resize(job: Job, network: Network) -> None:
    job.reset()
    pods = Pods(job, network, "train.yaml", "--fresh")
    job.wait_for_progress(pods.keep_running)
    pods.apply(manifests.resized(pods.documents, 4, 4))
    pods.wait_for_holders(4, 4)
    for name, end in [("oarlock-server-0", pods.crash), ("oarlock-server-1", pods.evict)]:
        end(name)
        pods.running[name].wait(DEADLINE_S)
        job.wait_for_progress(pods.keep_running)
        pods.wait_for_holders(4, 4)
    pods.apply(manifests.resized(pods.documents, 2, 2))
    pods.wait_for_holders(2, 2)
    for name in ["oarlock-server-1", "oarlock-server-2", "oarlock-server-3"]:
        job.check("the job goes on" in job.log(name), f"{name} was not drained")
    pods.finish()
    job.check(job.summary()["rollbacks"] == 0, "the job went back to a checkpoint")
    job.check_result("train.yaml, on 3, 4 and 2 servers, with a kill, an eviction and no rollback")


def mistake(job: Job, network: Network, manifest: str) -> None:
    job_file = job.folder / "job.toml"
    text = job_file.read_text()
    job_file.write_text(f"no_such_key = 1\n{text}")
    pods = Pods(job, network, manifest)
    for name, process in pods.running.items():
        code = process.wait(60)
        job.check(code and not pods.pods[name].is_replaced_after(code), f"{name} exited {code}")
    job_file.write_text(text)
    print(f"{manifest}: a mistake in the job file is not retried", flush=True)


def serve(job: Job, network: Network) -> None:
    pods = Pods(job, network, "serve.yaml")
    pods.pass_probes()
    (name,) = pods.pods
    rows = [{"user": "u1", "ad": ad} for ad in ["a0", "a49"]]
    predict = [name, "http", "/predict", "--data", json.dumps({"rows": rows})]
    job.check(pods.request(*predict, *bearer("oarlock")) is None, "serve took the job's token")
    answer = pods.request(*predict, *bearer("oarlock-serve"))
    job.check(answer, "serve did not answer")
    seldom, often = json.loads(answer or "")["scores"]
    job.check(seldom < often, f"the scores are the wrong way round: {answer}")
    pods.evict(name)
    job.check(pods.running[name].wait(60) == 0, "serve did not exit 0 on SIGTERM")
    print("serve.yaml: passes its probes, and predicts", flush=True)
