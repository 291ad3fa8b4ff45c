"""Runs the examples of a page in docs/, in order, in a folder that holds the `job` fixture.

| Fence | The block is |
|---|---|
| `python` | Run, as one script with the page's other such blocks up to the next `sh run` |
| `python file=NAME`, `toml file=NAME` | Written to that file |
| `sh run` | Run by bash, with `oarlock` and `python3` on the PATH |
| Anything else | Left alone |
"""

import re
import shlex
import sys

from conftest import ROOT

FENCE = re.compile(r"^```(\S*) *(.*)\n((?s:.*?))^```$", re.MULTILINE)
USES_RAY = re.compile(r"\b(import|from) (oarlock\.)?ray\b|_ray\.py|cartpole")


def pages(with_ray):
    """Those that have Python examples, and do or do not start Ray."""
    found = {path: FENCE.findall(path.read_text()) for path in sorted(ROOT.glob("docs/*.md"))}
    return [
        path.name
        for path, blocks in found.items()
        if any(language == "python" for language, _, _ in blocks)
        and any(USES_RAY.search(text) for _, _, text in filter(is_used, blocks)) == with_ray
    ]


def is_used(block):
    return block[:2] in [("python", ""), ("sh", "run")] or block[1].startswith("file=")


def run_page(name, folder, run):
    script = []

    def flush():
        if script:
            (folder / "page.py").write_text("\n".join(script))
            run(sys.executable, "page.py")
            script.clear()

    (folder / "examples").symlink_to(ROOT / "examples")
    blocks = list(filter(is_used, FENCE.findall((ROOT / "docs" / name).read_text())))
    assert blocks, f"{name} has nothing to run"
    for language, option, text in blocks:
        if option.startswith("file="):
            (folder / option.removeprefix("file=")).write_text(text)
        elif language == "python":
            script.append(text)
        else:
            flush()
            command = f'oarlock() {{ {shlex.quote(sys.executable)} -m oarlock "$@"; }}\n'
            run("bash", "-euc", command + text)
    flush()
