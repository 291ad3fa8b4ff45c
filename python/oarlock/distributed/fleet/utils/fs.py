"""The same calls on local files and on HDFS, for a script's donefiles and lists of data."""

import os
import shutil
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

from oarlock._trace.refuse import missing
from oarlock.errors import Error

__all__ = [
    "FS",
    "ExecuteError",
    "FSFileExistsError",
    "FSFileNotExistsError",
    "FSTimeOut",
    "HDFSClient",
    "LocalFS",
]
__getattr__ = missing(__name__)

_ATTEMPTS = 3


class ExecuteError(Error):
    """The `hadoop` command failed."""


class FSTimeOut(ExecuteError):
    """It did not finish in time."""


class FSFileExistsError(Error):
    pass


class FSFileNotExistsError(Error):
    pass


class FS(ABC):
    @abstractmethod
    def ls_dir(self, fs_path: str) -> tuple[list[str], list[str]]:
        """The names of its folders, and of its files. Both are empty if it does not exist."""

    @abstractmethod
    def is_exist(self, fs_path: str) -> bool: ...

    @abstractmethod
    def is_dir(self, fs_path: str) -> bool: ...

    @abstractmethod
    def delete(self, fs_path: str) -> None:
        """Of a file or a folder, if it exists."""

    @abstractmethod
    def _move(self, source: str, target: str) -> None: ...

    @abstractmethod
    def _create(self, fs_path: str) -> None: ...

    def is_file(self, fs_path: str) -> bool:
        return self.is_exist(fs_path) and not self.is_dir(fs_path)

    def list_dirs(self, fs_path: str) -> list[str]:
        return self.ls_dir(fs_path)[0]

    def touch(self, fs_path: str, exist_ok: bool = True) -> None:
        if not self.is_exist(fs_path):
            self._create(fs_path)
        elif not exist_ok:
            raise FSFileExistsError(f"{fs_path} exists")

    def mv(
        self, src_path: str, dst_path: str, overwrite: bool = False, test_exists: bool = True
    ) -> None:
        if not self.is_exist(src_path):
            raise FSFileNotExistsError(f"{src_path} does not exist")
        if overwrite:
            self.delete(dst_path)
        elif self.is_exist(dst_path):
            raise FSFileExistsError(f"{dst_path} exists; pass overwrite=True to replace it")
        self._move(src_path, dst_path)

    rename = mv


class LocalFS(FS):
    def ls_dir(self, fs_path: str) -> tuple[list[str], list[str]]:
        entries = sorted(Path(fs_path).iterdir()) if self.is_dir(fs_path) else []
        folders = [entry.name for entry in entries if entry.is_dir()]
        return folders, [entry.name for entry in entries if not entry.is_dir()]

    def is_exist(self, fs_path: str) -> bool:
        return os.path.exists(fs_path)

    def is_dir(self, fs_path: str) -> bool:
        return os.path.isdir(fs_path)

    def mkdirs(self, fs_path: str) -> None:
        os.makedirs(fs_path, exist_ok=True)

    def delete(self, fs_path: str) -> None:
        if self.is_dir(fs_path) and not os.path.islink(fs_path):
            shutil.rmtree(fs_path)
        else:
            Path(fs_path).unlink(missing_ok=True)

    def need_upload_download(self) -> bool:
        return False

    def _move(self, source: str, target: str) -> None:
        shutil.move(source, target)

    def _create(self, fs_path: str) -> None:
        Path(fs_path).touch()


class HDFSClient(FS):
    """Runs `hadoop_home`/bin/hadoop, with no shell. Times are in milliseconds."""

    def __init__(
        self,
        hadoop_home: str,
        configs: Mapping[str, str] | None = None,
        time_out: float = 5 * 60 * 1000,
        sleep_inter: float = 1000,
    ) -> None:
        self._command = [os.path.join(os.path.expandvars(hadoop_home), "bin", "hadoop"), "fs"]
        self._command += [f"-D{key}={value}" for key, value in (configs or {}).items()]
        self._seconds, self._pause = time_out / 1000, sleep_inter / 1000

    def ls_dir(self, fs_path: str) -> tuple[list[str], list[str]]:
        listing = self._run("-ls", fs_path).stdout if self.is_exist(fs_path) else ""
        # The eighth field is the path, which may hold spaces.
        rows = [row for row in (line.split(None, 7) for line in listing.splitlines()) if row[7:]]
        names = [(row[0].startswith("d"), os.path.basename(row[7])) for row in rows]
        return [name for is_dir, name in names if is_dir], [
            it for is_dir, it in names if not is_dir
        ]

    def is_exist(self, fs_path: str) -> bool:
        return self._run("-test", "-e", fs_path).returncode == 0

    def is_dir(self, fs_path: str) -> bool:
        return self._run("-test", "-d", fs_path).returncode == 0

    def mkdirs(self, fs_path: str) -> None:
        self._run("-mkdir", "-p", fs_path)

    def delete(self, fs_path: str) -> None:
        if self.is_exist(fs_path):
            self._run("-rm", "-r", fs_path)

    def cat(self, fs_path: str) -> str:
        """Its lines without the last break, or nothing if it is no file."""
        text = self._run("-cat", fs_path).stdout if self.is_file(fs_path) else ""
        return "\n".join(text.splitlines())

    def upload(
        self, local_path: str, fs_path: str, multi_processes: int = 5, overwrite: bool = False
    ) -> None:
        """Puts a file, or all that is in a folder, at `fs_path` or into it."""
        if not os.path.exists(local_path):
            raise FSFileNotExistsError(f"{local_path} does not exist")
        if overwrite and self.is_exist(fs_path):
            self.delete(fs_path)
            self.mkdirs(fs_path)
        source = Path(local_path).absolute()
        for each in sorted(source.iterdir()) if source.is_dir() else [source]:
            self._run("-put", str(each), fs_path)

    def upload_dir(self, local_dir: str, dest_dir: str, overwrite: bool = False) -> None:
        source = Path(local_dir).absolute()
        if overwrite:
            self.delete(f"{dest_dir.rstrip('/')}/{source.name}")
        self.mkdirs(dest_dir)
        self._run("-put", str(source), dest_dir)

    def download(
        self, fs_path: str, local_path: str, multi_processes: int = 5, overwrite: bool = False
    ) -> None:
        """Gets a file, or all that is in a folder."""
        if not self.is_exist(fs_path):
            raise FSFileNotExistsError(f"{fs_path} does not exist")
        sources = [fs_path]
        if self.is_dir(fs_path):
            os.makedirs(local_path, exist_ok=True)
            sources = [f"{fs_path}/{name}" for names in self.ls_dir(fs_path) for name in names]
        for source in sources:
            self._run("-get", *["-f"] * overwrite, source, os.path.abspath(local_path))

    def need_upload_download(self) -> bool:
        return True

    def _move(self, source: str, target: str) -> None:
        self._run("-mv", source, target)

    def _create(self, fs_path: str) -> None:
        self._run("-touchz", fs_path)

    def _run(self, *words: str) -> subprocess.CompletedProcess[str]:
        shown = f"`hadoop fs {' '.join(words)}`"
        for attempt in range(_ATTEMPTS):
            time.sleep(self._pause * (attempt > 0))
            try:
                done = subprocess.run(
                    [*self._command, *words], capture_output=True, text=True, timeout=self._seconds
                )
            except subprocess.TimeoutExpired:
                raise FSTimeOut(
                    f"{shown} took over {self._seconds:g} s; raise `time_out`"
                ) from None
            except OSError as error:
                raise ExecuteError(f"cannot run {shown}: {error}; check `hadoop_home`") from None
            # `-test` says no with 1, and so does Hadoop when it cannot reach the cluster.
            says_no = words[0] == "-test" and done.returncode == 1 and "test: " not in done.stderr
            if done.returncode == 0 or says_no:
                return done
        raise ExecuteError(f"{shown} ended with {done.returncode}: {done.stderr.strip()[-500:]}")
