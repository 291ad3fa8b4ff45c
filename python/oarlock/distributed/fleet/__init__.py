"""Paddle Fleet's parameter-server calls. `oarlock.fleet` is this module too.

Every process runs the same script: `init`, the model, `distributed_optimizer(..).minimize(..)`,
and then its role's calls. All workers make the same calls in the same order.
"""

from oarlock._trace.refuse import missing
from oarlock.distributed._datasets import DatasetBase, InMemoryDataset, QueueDataset
from oarlock.distributed.fleet import base, data_generator, metrics, util, utils
from oarlock.distributed.fleet._optimizer import distributed_optimizer
from oarlock.distributed.fleet._roles import (
    barrier_worker,
    init,
    init_server,
    init_worker,
    is_first_worker,
    is_heter_worker,
    is_server,
    is_worker,
    run_heter_worker,
    run_server,
    server_endpoints,
    server_index,
    server_num,
    stop_worker,
    worker_endpoints,
    worker_index,
    worker_num,
)
from oarlock.distributed.fleet._saving import (
    clear_model,
    confirm,
    load_inference_model,
    load_model,
    load_one_table,
    revert,
    save,
    save_dense_params,
    save_inference_model,
    save_one_table,
    save_persistables,
    shrink,
    shrink_sparse_table,
)
from oarlock.distributed.fleet._strategy import DistributedStrategy
from oarlock.distributed.fleet.base.role_maker import (
    GeneralRoleMaker,
    PaddleCloudRoleMaker,
    Role,
    UserDefinedRoleMaker,
)
from oarlock.distributed.fleet.data_generator import (
    MultiSlotDataGenerator,
    MultiSlotStringDataGenerator,
)

__all__ = [
    "DatasetBase",
    "DistributedStrategy",
    "GeneralRoleMaker",
    "InMemoryDataset",
    "MultiSlotDataGenerator",
    "MultiSlotStringDataGenerator",
    "PaddleCloudRoleMaker",
    "QueueDataset",
    "Role",
    "UserDefinedRoleMaker",
    "barrier_worker",
    "base",
    "clear_model",
    "confirm",
    "data_generator",
    "distributed_optimizer",
    "init",
    "init_server",
    "init_worker",
    "is_first_worker",
    "is_heter_worker",
    "is_server",
    "is_worker",
    "load_inference_model",
    "load_model",
    "load_one_table",
    "metrics",
    "revert",
    "run_heter_worker",
    "run_server",
    "save",
    "save_dense_params",
    "save_inference_model",
    "save_one_table",
    "save_persistables",
    "server_endpoints",
    "server_index",
    "server_num",
    "shrink",
    "shrink_sparse_table",
    "stop_worker",
    "util",
    "utils",
    "worker_endpoints",
    "worker_index",
    "worker_num",
]
__getattr__ = missing(
    "oarlock.fleet",
    {
        "save_cache_model": "`oarlock serve` needs no cache model, since it maps the whole of one",
        "save_model_with_whitelist": "pick rows of a checkpoint with `oarlock inspect --rows`",
        "shrink_dense_table": "`data_norm` decays its summary at every step",
        "print_table_stat": "use `save_persistables`, and `oarlock inspect` on that folder",
        "distributed_model": "it has no collective training; see `oarlock.torch`",
    },
)
