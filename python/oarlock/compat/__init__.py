"""Runs Paddle's scripts unedited: `python -m oarlock.compat SCRIPT [ARG]...`, or `install()`."""

import os
import sys
from types import ModuleType

import oarlock
from oarlock._trace import program
from oarlock.errors import UsageError

__all__ = ["install"]

# Holds a module called `paddle`, which calls `install`.
_FOR_CHILDREN = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_path")


def install() -> None:
    """From now on `import paddle` gives Oarlock, here and in the programs that this one starts."""
    present = sys.modules.get("paddle", oarlock)
    if present is not oarlock and os.path.dirname(present.__file__ or "") != _FOR_CHILDREN:
        raise UsageError("the real Paddle is already imported; call `install` before that")
    program._state.is_paddle = True
    _alias("paddle", oarlock)
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if _FOR_CHILDREN not in folders:
        os.environ["PYTHONPATH"] = os.pathsep.join([_FOR_CHILDREN, *filter(None, folders)])


def _alias(name: str, module: ModuleType) -> None:
    sys.modules[name] = module
    for key, member in list(vars(module).items()):
        is_own = isinstance(member, ModuleType) and member.__name__ == f"{module.__name__}.{key}"
        if is_own and not key.startswith("_"):
            _alias(f"{name}.{key}", member)
