"""Jobs under `oarlock launch` that lose a server, or change their size."""

import concurrent.futures
import json
import sys
from pathlib import Path

import pytest
from conftest import DEADLINE, wait_until
from programs import rows, write

import oarlock

SCRIPT = Path(__file__).parent / "scripts" / "replicated_job.py"


@pytest.fixture
def check_result(command, run, tmp_path):
    """That two trainers have ended as one process does, with no rollback."""
    write(tmp_path / "part-0", rows(700, 0))

    def check_result():
        (tmp_path / "go on").touch()
        run(sys.executable, SCRIPT, "alone")
        found = [run(command, "inspect", f"{name}/model").stdout for name in ("run", "alone")]
        assert json.loads(found[0])["digest"] == json.loads(found[1])["digest"]
        summary = json.loads((tmp_path / "run" / "summary.json").read_text())
        assert (summary["examples"], summary["rollbacks"]) == (3 * 700, 0)
        for trainer in range(2):
            assert "sums [3, 6, 9]" in (tmp_path / f"log/workerlog.{trainer}").read_text()

    return check_result


def test_collectives_go_on_after_the_death_of_server_0(launch, check_result, tmp_path):
    (tmp_path / "go on").touch()
    launch("--max-restart", 0, SCRIPT, "run", "kill", servers=3, trainers=2)
    assert "going on without server 0" in (tmp_path / "log/serverlog.1").read_text()
    check_result()


def test_a_scripts_servers_are_resized_but_not_its_trainers(launch, check_result, tmp_path):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        launched = pool.submit(launch, SCRIPT, "run", servers=2, trainers=2)
        try:
            wait_until((tmp_path / "run" / "waiting").exists, "the first epoch")
            with pytest.raises(oarlock.UsageError, match="number cannot change"):
                oarlock.resize(tmp_path / "log", trainers=3)
            for servers in (3, 1):
                oarlock.resize(tmp_path / "log", servers=servers)
                pids = json.loads((tmp_path / "log/pids.json").read_text())
                assert len(pids["servers"]) == servers
        finally:
            (tmp_path / "go on").touch()
        launched.result(DEADLINE)
    for holders in ("0, 1, 2", "0"):
        assert f"now on servers {holders}\n" in (tmp_path / "log/workerlog.0").read_text()
    check_result()


def test_a_resize_needs_a_size_and_a_launcher(tmp_path):
    for size, message in [
        ({}, "give `servers`, `trainers` or both"),
        ({"servers": 0}, "`servers` is 0"),
        ({"trainers": True}, "`trainers` is True"),
        ({"servers": 2}, "no `oarlock launch` is running"),
    ]:
        with pytest.raises(oarlock.UsageError, match=message):
            oarlock.resize(tmp_path, **size)
