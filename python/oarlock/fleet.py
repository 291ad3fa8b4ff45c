"""A short name for `oarlock.distributed.fleet`."""

import sys as _sys

from oarlock.distributed import fleet as _fleet
from oarlock.distributed.fleet import *  # noqa: F403

__getattr__ = _fleet.__getattr__

# So that `import oarlock.fleet.base.role_maker` works, and gives the same module.
for _name in ("base", "base.role_maker", "data_generator", "metrics", "util", "utils", "utils.fs"):
    _sys.modules[f"{__name__}.{_name}"] = _sys.modules[f"{_fleet.__name__}.{_name}"]
