"""Parameter-server training for click-through and recommendation models."""

from oarlock import direct as direct
from oarlock._init import init as init
from oarlock._job import resize as resize
from oarlock._job import train as train
from oarlock._model import Model as Model
from oarlock._model import load as load
from oarlock._native import __version__ as __version__
from oarlock._paddle import *  # noqa: F403
from oarlock._paddle import refuse as __getattr__  # noqa: F401
from oarlock._tensor import *  # noqa: F403
from oarlock.errors import Error as Error
from oarlock.errors import Interrupted as Interrupted
from oarlock.errors import UsageError as UsageError
