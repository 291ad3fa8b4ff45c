"""What Paddle's scripts use beside the model: `oarlock.compat`, loaders and file systems."""

import sys

import numpy as np
import pytest

from oarlock import io
from oarlock.distributed.fleet.utils import fs

HADOOP = """\
#!/bin/sh
[ "$1 $2" = "fs -Dfs.default.name=hdfs://here" ] || exit 255
shift 2
call=$1
shift
case $call in
-test) test "$@" ;;
-ls) echo Found items && stat -c '%A 1 me us %s 2024-01-01 00:00 %n' "$1"/* ;;
-put | -get) cp -r "$@" ;;
-touchz) touch "$@" ;;
*) "${call#-}" "$@" ;;
esac
"""


def test_paddle_is_oarlock_in_a_script_and_in_the_programs_that_it_starts(run, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/beside.py").write_text(
        "import paddle.nn.functional as F\n"
        "from paddle.distributed.fleet.utils.fs import LocalFS\n"
        "print(F.__name__, LocalFS.__module__.split('.')[0], flush=True)\n"
    )
    (tmp_path / "folder/main.py").write_text(
        "import subprocess, sys, beside\n"
        "subprocess.run([sys.executable, beside.__file__], check=True)\n"
        "sys.exit(int(sys.argv[1]))\n"
    )
    done = run(sys.executable, "-m", "oarlock.compat", "folder/main.py", 7, code=7)
    assert done.stdout == "oarlock.nn.functional oarlock\n" * 2
    absent = run(sys.executable, "-m", "oarlock.compat", "absent.py", code=2)
    assert "there is no script absent.py" in absent.stderr


def test_install_refuses_to_replace_another_paddle(run, tmp_path):
    (tmp_path / "paddle.py").touch()
    script = "import oarlock.compat; {}oarlock.compat.install(); import paddle; paddle.einsum"
    run(sys.executable, "-c", script.format(""))
    late = run(sys.executable, "-c", script.format("import paddle; "), code=1)
    assert "the real Paddle is already imported" in late.stderr


@pytest.mark.parametrize("workers", [0, 3])
def test_workers_change_no_batch(workers):
    loader = io.DataLoader([[np.array(at)] for at in range(7)], batch_size=2, num_workers=workers)
    assert [batch.tolist() for (batch,) in loader()] == [[0, 1], [2, 3], [4, 5], [6]]


def test_workers_share_a_stream_and_pass_its_error_on():
    class Stream(io.IterableDataset):
        def __iter__(self):
            worker = io.get_worker_info()
            yield from (np.array(at) for at in range(worker.id, 4, worker.num_workers))
            raise OSError("the file is gone")

    batches = iter(io.DataLoader(Stream(), num_workers=2))
    assert [next(batches).item() for _ in range(4)] == [0, 1, 2, 3]
    with pytest.raises(OSError, match="the file is gone"):
        next(batches)


def test_a_distributed_sampler_gives_every_worker_as_many():
    samplers = [io.DistributedBatchSampler(range(7), 3, 2, rank) for rank in range(2)]
    assert list(map(list, samplers)) == [[[0, 1, 2], [6]], [[3, 4, 5], [0]]]


@pytest.fixture
def hdfs(tmp_path):
    """Its `hadoop` works on local files."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/hadoop").write_text(HADOOP)
    (tmp_path / "bin/hadoop").chmod(0o755)
    return fs.HDFSClient(str(tmp_path), {"fs.default.name": "hdfs://here"}, sleep_inter=0)


@pytest.mark.parametrize("is_local", [True, False])
def test_both_file_systems_do_the_same(is_local, hdfs, tmp_path):
    files, root = fs.LocalFS() if is_local else hdfs, f"{tmp_path}/a day; $(false)"
    files.mkdirs(f"{root}/00 30")
    files.touch(f"{root}/done")
    assert files.ls_dir(root) == (["00 30"], ["done"])
    assert files.is_file(f"{root}/done") and not files.is_file(root)
    with pytest.raises(fs.FSFileExistsError):
        files.mv(f"{root}/done", f"{root}/00 30")
    files.mv(f"{root}/done", f"{root}/00 30", overwrite=True)
    assert files.ls_dir(root) == ([], ["00 30"])
    files.delete(root)
    assert not files.is_exist(root) and files.ls_dir(root) == ([], [])


def test_hdfs_copies_files_and_names_a_failure(hdfs, tmp_path):
    (tmp_path / "donefile").write_text("one\ntwo\n")
    hdfs.mkdirs(f"{tmp_path}/remote")
    hdfs.upload(f"{tmp_path}/donefile", f"{tmp_path}/remote")
    assert hdfs.cat(f"{tmp_path}/remote/donefile") == "one\ntwo"
    hdfs.download(f"{tmp_path}/remote", f"{tmp_path}/back")
    assert (tmp_path / "back/donefile").read_text() == "one\ntwo\n"
    with pytest.raises(fs.ExecuteError, match="`hadoop fs -test -e /` ended with 255"):
        fs.HDFSClient(str(tmp_path), sleep_inter=0).is_exist("/")
    with pytest.raises(fs.ExecuteError, match="check `hadoop_home`"):
        fs.HDFSClient(str(tmp_path / "absent")).is_exist("/")
