"""Applies deploy/kubernetes to a real API server, whose controllers then make the pods.

There is no kubelet, so this module reports how each pod ended.
"""

import json
import secrets
import subprocess
from pathlib import Path
from typing import Any

from . import manifests
from .job import ROOT, Job
from .network import Network, sh

PROGRAMS = ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "openssl"]
FOLDER = Path("/run/kubernetes")
CONTROLLERS = "job,deployment,replicaset,serviceaccount,disruption"


class ApiServer:
    def __init__(self, job: Job, network: Network) -> None:
        self.job, self.host = job, network.add("control")
        FOLDER.mkdir()
        token, key, config = secrets.token_hex(16), FOLDER / "accounts.key", FOLDER / "config"
        (FOLDER / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        sh("openssl", "genrsa", "-out", key, 2048)
        authority = str(FOLDER / "apiserver.crt")
        cluster = {"server": f"https://{self.host.netloc}:6443", "certificate-authority": authority}
        context = {"cluster": "own", "user": "admin"}
        settings = {
            "clusters": [{"name": "own", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "own", "context": context}],
        }
        config.write_text(json.dumps(settings | {"current-context": "own"}))
        self.env = job.env | {"KUBECONFIG": str(config), "HOME": str(FOLDER)}
        self.processes: list[subprocess.Popen] = []
        self.start("etcd", f"--data-dir={FOLDER}/etcd")
        services = "fd00:1::/112" if network.is_ipv6 else "10.1.0.0/24"
        self.start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={self.host.address}",
            f"--service-cluster-ip-range={services}",
            f"--cert-dir={FOLDER}",
            f"--token-auth-file={FOLDER}/tokens.csv",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://control",
        )
        job.wait_until(lambda: self.attempt("get", "--raw=/readyz").returncode == 0, "the API")
        flags = [f"--kubeconfig={config}", "--leader-elect=false", "--secure-port=0"]
        self.start("kube-controller-manager", *flags, f"--controllers={CONTROLLERS}")
        self.call("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
        job.wait_until(lambda: self.items("serviceaccounts"), "the controllers")

    def start(self, *command: str) -> None:
        log = self.job.logs / command[0]
        self.processes.append(self.host.start(list(command), log, env=self.env))

    def stop(self) -> None:
        for process in self.processes:
            process.kill()
            process.wait(60)

    def attempt(self, *arguments: str, given: Any = None) -> subprocess.CompletedProcess[str]:
        command, text = [*self.host.enter(), "kubectl", *arguments], json.dumps(given)
        return subprocess.run(
            command, input=text, env=self.env, text=True, capture_output=True, timeout=120
        )

    def call(self, *arguments: str, given: Any = None) -> str:
        done = self.attempt(*arguments, "--warnings-as-errors", given=given)
        self.job.check(done.returncode == 0, f"kubectl {' '.join(arguments)}: {done.stderr}")
        return done.stdout

    def items(self, kind: str, selector: str = "") -> list[Any]:
        return list(json.loads(self.call("get", kind, f"--selector={selector}", "-ojson"))["items"])

    def pending(self, selector: str, count: int) -> list[Any]:
        """Waits until that many pods have yet to run."""

        def pods() -> list[Any]:
            found = self.items("pods", selector)
            return [pod for pod in found if pod["status"]["phase"] == "Pending"]

        self.job.wait_until(lambda: len(pods()) == count, f"{count} pods of {selector}")
        return sorted(pods(), key=lambda pod: pod["metadata"]["name"])

    def end(self, pod: Any, code: int) -> None:
        container = {"name": "oarlock", "state": {"terminated": {"exitCode": code}}}
        status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [container]}
        patch = f"--patch={json.dumps({'status': status})}"
        self.call("patch", "pod", pod["metadata"]["name"], "--subresource=status", patch)

    def make_ready(self, pod: Any) -> None:
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        patch = f"--patch={json.dumps({'status': status})}"
        self.call("patch", "pod", pod["metadata"]["name"], "--subresource=status", patch)

    def evict(self, pod: Any) -> subprocess.CompletedProcess[str]:
        name = pod["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"--raw=/api/v1/namespaces/default/pods/{name}/eviction"
        return self.attempt("create", path, "--filename=-", given=eviction)

    def resize(self, role: str, count: int) -> None:
        command = [*self.host.enter(), f"{ROOT}/deploy/kubernetes/resize", role, str(count)]
        done = subprocess.run(command, env=self.env, text=True, capture_output=True, timeout=300)
        self.job.check(done.returncode == 0, f"resize {role} {count}: {done.stderr}")

    def settings(self) -> dict[str, str]:
        return dict(json.loads(self.call("get", "configmap/oarlock", "-ojson"))["data"])

    def servers(self, count: int) -> list[tuple[str, str, str]]:
        """The identity of each, once there are that many. Each must be where the list says."""
        pods, settings = self.pending("role=server", count), self.settings()
        stores = {"configMap/oarlock": settings, "secret/oarlock": {"token": ""}}
        found = [identity(pod, stores) for pod in pods]
        listed = [it.split(":")[0] for it in settings["PADDLE_PSERVERS_IP_PORT_LIST"].split(",")]
        self.job.check([it[:2] for it in found] == [(n, n) for n in listed], f"servers: {found}")
        return found

    def wait_for(self, role: str, condition: str) -> None:
        self.call("wait", f"job/oarlock-{role}", f"--for=condition={condition}", "--timeout=100s")


def identity(pod: Any, stores: dict[str, dict[str, str]]) -> tuple[str, str, str]:
    """The name that the cluster gives a server's pod, the one that it takes, and its run."""
    spec = pod["spec"]
    fields: dict[str, str] = {}
    for kind in ["labels", "annotations"]:
        fields |= {f"metadata.{kind}['{k}']": value for k, value in pod["metadata"][kind].items()}
    env = manifests.Pod("", [], None, spec, fields, []).environment("", stores)
    return f"{spec['hostname']}.{spec['subdomain']}", env["POD_IP"], env["OARLOCK_RUN_ID"]


def resize(api: ApiServer, job: Job) -> None:
    """The pods that stay are untouched, and the ConfigMap is what pods.py takes it to be."""

    def first_pods() -> list[str]:
        return sorted(pod["metadata"]["name"] for pod in api.items("pods", "role=server"))[:2]

    before = first_pods()
    for servers, trainers in [(5, 4), (2, 1)]:
        api.resize("servers", servers)
        api.resize("trainers", trainers)
        job.check(len({run for _, _, run in api.servers(servers)}) == 1, "the runs differ")
        api.pending("role=trainer", trainers)
        wanted = manifests.resized(manifests.read("train.yaml"), servers, trainers)[0]["data"]
        job.check(api.settings() == wanted, f"the ConfigMap is {api.settings()}")
    job.check(first_pods() == before, "a resize replaced servers that were to stay")
    failures = [each["status"].get("failed") for each in api.items("jobs")]
    job.check(not any(failures), f"pods that were scaled away count as failures: {failures}")


def evict_one_at_a_time(api: ApiServer, job: Job, count: int) -> None:
    servers = api.pending("role=server", count)
    for pod in servers:
        api.make_ready(pod)
    allowed = "--for=jsonpath={.status.currentHealthy}=" + str(count)
    api.call("wait", "poddisruptionbudget/oarlock-server", allowed, "--timeout=100s")
    first, second = [api.evict(pod) for pod in servers[:2]]
    job.check(first.returncode == 0, f"no server can be evicted: {first.stderr}")
    job.check("disruption budget" in second.stderr, "two servers were evicted at once")
    api.end(servers[0], 143)


def check(job: Job, network: Network) -> None:
    api = ApiServer(job, network)
    for name in ["volume.yaml", "train.yaml", "serve.yaml"]:
        api.call("apply", "--validate=strict", f"--filename={ROOT}/deploy/kubernetes/{name}")
    # Kubeflow's operator is not packaged, so only the pods that it would make are tried.
    for replica in manifests.read("paddlejob.yaml")[0]["spec"]["paddleReplicaSpecs"].values():
        pod = {"apiVersion": "v1", "kind": "Pod", "spec": replica["template"]["spec"]}
        pod["metadata"] = replica["template"]["metadata"] | {"name": "paddle"}
        api.call("create", "--dry-run=server", "--validate=strict", "--filename=-", given=pod)
    api.pending("app=oarlock-serve", 2)

    resize(api, job)
    # A Job waits twice as long for each pod that it has lost, so the rest gets new ones.
    manifest = f"--filename={ROOT}/deploy/kubernetes/train.yaml"
    api.call("delete", "jobs", "--all")
    api.call("delete", "pods", "--selector=app=oarlock")
    api.call("apply", manifest)
    before = api.servers(3)
    api.end(api.pending("role=server", 3)[0], 137)
    after = api.servers(3)
    job.check(after == before, f"{before} were replaced by {after}")
    evict_one_at_a_time(api, job, 3)

    api.end(api.pending("role=server", 1)[0], 0)
    api.wait_for("server", "Complete")
    api.end(api.pending("role=trainer", 3)[0], 2)
    api.wait_for("trainer", "Failed")
    version = json.loads(api.call("version", "-ojson"))["serverVersion"]["gitVersion"]
    api.stop()
    print(f"Kubernetes {version} resizes the Jobs, replaces their pods, and ends them", flush=True)
