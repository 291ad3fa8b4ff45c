"""Reads deploy/kubernetes, checks it against the schemas, and says what pods it would make."""

import json
import re
from dataclasses import dataclass
from typing import Any

import kubernetes_validate
import yaml
from kubeflow.training import models
from kubernetes import client

from .job import ROOT

OLDEST_AND_NEWEST = ("1.31", kubernetes_validate.utils.latest_version())
INDEX_ANNOTATION = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
UID_LABEL = "metadata.labels['batch.kubernetes.io/controller-uid']"
SCALARS = {"str": str, "int": int, "bool": bool}


def read(name: str) -> list[Any]:
    return list(yaml.safe_load_all((ROOT / "deploy" / "kubernetes" / name).read_text()))


def resized(documents: list[Any], servers: int, trainers: int) -> list[Any]:
    """Changes train.yaml's ConfigMap and Jobs as deploy/kubernetes/resize does."""
    listed = ",".join(f"oarlock-server-{index}.oarlock:6170" for index in range(servers))
    counts = {"oarlock-server": servers, "oarlock-trainer": trainers}
    for document in documents:
        if document["kind"] == "ConfigMap":
            document["data"]["PADDLE_PSERVERS_IP_PORT_LIST"] = listed
            document["data"]["PADDLE_TRAINERS_NUM"] = str(trainers)
        elif document["kind"] == "Job":
            count = counts[document["metadata"]["name"]]
            document["spec"] |= {"completions": count, "parallelism": count}
    return documents


def validate(document: Any) -> None:
    if document["kind"] == "PaddleJob":
        fit_model(document, "KubeflowOrgV1PaddleJob", "PaddleJob")
        for replica in document["spec"]["paddleReplicaSpecs"].values():
            template = {"metadata": document["metadata"], "template": replica["template"]}
            validate({"apiVersion": "v1", "kind": "PodTemplate", **template})
    else:
        for version in OLDEST_AND_NEWEST:
            kubernetes_validate.validate(document, version, strict=True)


def fit_model(value: Any, kind: str, place: str) -> None:
    """Checks names and types against the classes that Kubeflow generates from its API."""
    if kind in SCALARS:
        if type(value) is not SCALARS[kind]:
            raise ValueError(f"{place} must be a {kind}")
    elif inner := re.fullmatch(r"dict[(\[]str, (.*)[)\]]", kind):
        for key, item in value.items():
            fit_model(item, inner[1], f"{place}.{key}")
    elif kind != "V1PodTemplateSpec":  # Kubernetes' own schema checks these.
        model = getattr(models, kind, None) or getattr(client, kind)
        fields = {key: model.openapi_types[name] for name, key in model.attribute_map.items()}
        for key, item in value.items():
            if key not in fields:
                raise ValueError(f"{place} has no field {key}")
            fit_model(item, fields[key], f"{place}.{key}")


@dataclass
class Pod:
    name: str
    dns_names: list[str]
    owner: Any
    spec: Any
    fields: dict[str, str]
    added_env: list[Any]

    @property
    def container(self) -> Any:
        return self.spec["containers"][0]

    def environment(self, address: str, stores: dict[str, dict[str, str]]) -> dict[str, str]:
        """`stores` are the ConfigMaps and Secrets, as `configMap/NAME` and `secret/NAME`."""
        env: dict[str, str] = {}
        for source in self.container.get("envFrom", []):
            env |= stores[f"configMap/{source['configMapRef']['name']}"]
        for variable in self.container["env"] + self.added_env:
            match variable.get("valueFrom"):
                case None:
                    value = expand(variable["value"], env)
                case {"fieldRef": {"fieldPath": path}}:
                    value = (self.fields | {"status.podIP": address})[path]
                case {"secretKeyRef": {"name": name, "key": key}}:
                    value = stores[f"secret/{name}"][key]
                case {"resourceFieldRef": {"resource": "requests.cpu"}}:
                    value = self.container["resources"]["requests"]["cpu"]
                case other:
                    raise ValueError(f"{variable['name']}: teach this function {other}")
            env[variable["name"]] = value
        return env

    def command(self, env: dict[str, str]) -> list[str]:
        dockerfile = (ROOT / "deploy" / "Dockerfile").read_text()
        entrypoint = json.loads(re.findall(r"^ENTRYPOINT (.*)", dockerfile, re.MULTILINE)[0])
        return [*entrypoint, *(expand(word, env) for word in self.container["args"])]

    def is_replaced_after(self, code: int) -> bool:
        if self.owner.get("restartPolicy") == "ExitCode":
            return code >= 128
        rules = self.owner["podFailurePolicy"]["rules"]
        final = [rule["onExitCodes"]["values"] for rule in rules if rule["action"] == "FailJob"]
        return code != 0 and not any(code in codes for codes in final)


def expand(text: str, env: dict[str, str]) -> str:
    """As the kubelet does: only variables defined so far are replaced."""
    return re.sub(r"\$\((\w+)\)", lambda found: env.get(found[1], found[0]), text)


def pods(documents: list[Any]) -> list[Pod]:
    made = []
    for document in documents:
        name, spec = document["metadata"]["name"], document.get("spec")
        if document["kind"] == "Job":
            made += indexed_pods(name, spec, [d for d in documents if d["kind"] == "Service"])
        elif document["kind"] == "PaddleJob":
            made += paddle_pods(name, spec["paddleReplicaSpecs"])
        elif document["kind"] == "Deployment":
            made.append(Pod(name, [], spec, spec["template"]["spec"], {}, []))
    return made


def indexed_pods(job: str, spec: Any, services: list[Any]) -> list[Pod]:
    template = spec["template"]
    domains = [
        service["metadata"]["name"]
        for service in services
        if service["metadata"]["name"] == template["spec"]["subdomain"]
        and service["spec"]["clusterIP"] == "None"
        and service["spec"]["selector"].items() <= template["metadata"]["labels"].items()
    ]
    made, uid = [], f"uid-of-{job}"
    for index in range(min(spec["completions"], spec["parallelism"])):
        name, fields = f"{job}-{index}", {INDEX_ANNOTATION: str(index), UID_LABEL: uid}
        made.append(Pod(name, [f"{name}.{d}" for d in domains], spec, template["spec"], fields, []))
    return made


def paddle_pods(job: str, replicas: Any) -> list[Pod]:
    """With the variables that Kubeflow's operator adds."""
    ports = replicas["Master"]["template"]["spec"]["containers"][0]["ports"]
    port = next(port["containerPort"] for port in ports if port["name"] == "master")
    own_address = {"name": "POD_IP_DUMMY", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
    made = []
    for kind, replica in replicas.items():
        for index in range(replica["replicas"]):
            name = f"{job}-{kind.lower()}-{index}"
            master = "$(POD_IP_DUMMY)" if (kind, index) == ("Master", 0) else f"{job}-master-0"
            values = {
                "PADDLE_JOB_ID": job,
                "PADDLE_NNODES": str(sum(each["replicas"] for each in replicas.values())),
                "PADDLE_MASTER": f"{master}:{port}",
                "PADDLE_SERVER_NUM" if kind == "Master" else "PADDLE_TRAINER_NUM": "1",
            }
            added = [own_address, *({"name": key, "value": text} for key, text in values.items())]
            made.append(Pod(name, [], replica, replica["template"]["spec"], {}, added))
    return made
