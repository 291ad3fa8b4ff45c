"""The job with its data and its `output` in MinIO, which has a host of its own."""

import json
import re
import secrets
import subprocess
from pathlib import Path
from typing import Any

from .job import Job
from .network import Network

ENDPOINT, USER = "http://store:9000", "oarlock-test"


class BucketJob(Job):
    model = "s3://jobs/out/model"
    settings = (
        "output=s3://jobs/out",
        "data.train=s3://jobs/train.csv",
        "data.test=s3://jobs/test.csv",
        "checkpoint.keep=2",
    )

    def __init__(self, oarlock: Path, network: Network, minio: str) -> None:
        super().__init__(oarlock, epochs=6)
        self.host, self.secret = network.add("store"), secrets.token_hex(16)
        own = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": self.secret}
        own |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "HOME": str(self.folder)}
        command = [minio, "server", "--address", ":9000", "store"]
        self.host.start(command, self.folder / "minio.log", cwd=self.folder, env=self.env | own)
        self.enter = self.host.enter()
        self.env |= {"AWS_ENDPOINT_URL": ENDPOINT, "AWS_ACCESS_KEY_ID": USER}
        self.env |= {"AWS_SECRET_ACCESS_KEY": self.secret}
        self.wait_until(lambda: self.ask("", "--request", "PUT") is not None, "MinIO")
        for name in ["train.csv", "test.csv"]:
            self.check(self.ask(f"/{name}", "--upload-file", name) is not None, "an upload failed")

    def ask(self, key: str, *flags: str) -> str | None:
        """From the store's own host, and not through the client under test."""
        curl = ["curl", "--silent", "--fail", "--max-time", "60", *flags]
        curl += ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{USER}:{self.secret}"]
        curl += ["--header", "x-amz-content-sha256:UNSIGNED-PAYLOAD", f"{ENDPOINT}/jobs{key}"]
        done = subprocess.run(
            [*self.enter, *curl], cwd=self.folder, env=self.env, capture_output=True, timeout=90
        )
        return done.stdout.decode() if done.returncode == 0 else None

    def is_finished(self) -> bool:
        return self.ask("/out/summary.json") is not None

    def summary(self) -> Any:
        return json.loads(self.ask("/out/summary.json") or "")

    def steps(self) -> int:
        listing = self.ask("?list-type=2") or ""
        return max(map(int, re.findall(r"-step-(\d+)/manifest\.json<", listing)), default=0)
