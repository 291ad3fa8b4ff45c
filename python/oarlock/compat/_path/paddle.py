"""What `import paddle` finds in a program that was started under `oarlock.compat`."""

import sys
from pathlib import Path

# A `pipe_command` may run another interpreter, which has no Oarlock of its own.
sys.path.append(str(Path(__file__).parents[3]))

from oarlock.compat import install  # noqa: E402

install()
