"""What `oarlock serve` does on a file system that is not a local disk's, which takes a mount."""

import json
import subprocess
import urllib.request

from conftest import wait_until

JOB = """
output = "out"
data = { train = "rows.csv", format = "csv", label = "y" }
model = { kind = "dnn", embedding_dim = 256, hidden = [2] }
"""
# ramfs stands for NFS. A file that is cut short faults as one does that another machine removed.
SERVE = """
mount -t ramfs none remote && cp -r out/model remote
"$0" serve remote/model --listen 127.0.0.1:0 2>log &
read -r && truncate -s 0 remote/model/part-0000.bin && echo && read -r
kill $! && wait $!
"""


def test_a_large_model_is_still_served_once_its_remote_files_are_gone(command, run, tmp_path):
    (tmp_path / "rows.csv").write_text("y,id\n" + "".join(f"{n % 2},{n}\n" for n in range(66_000)))
    (tmp_path / "job.toml").write_text(JOB)
    (tmp_path / "remote").mkdir()
    run(command, "train", "job.toml")
    assert (tmp_path / "out/model/part-0000.bin").stat().st_size > 64 << 20
    shell, log = ["unshare", "-rm", "bash", "-c", SERVE, command], tmp_path / "log"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(shell, cwd=tmp_path, text=True, **pipes) as server:
        wait_until(lambda: log.exists() and "listening on" in log.read_text(), "the server")
        url = f"http://{log.read_text().split('listening on ')[1].split()[0]}/predict"
        body = json.dumps({"rows": [{"id": n} for n in range(0, 66_000, 66)]}).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        before = opener.open(url, body, timeout=60).read()
        print(file=server.stdin, flush=True)
        server.stdout.readline()
        assert opener.open(url, body, timeout=60).read() == before
    assert server.returncode == 0
