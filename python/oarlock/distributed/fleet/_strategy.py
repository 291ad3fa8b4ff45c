"""`DistributedStrategy`."""

import warnings
from collections.abc import Mapping
from typing import Any, NoReturn

from oarlock._trace.refuse import missing, only, whole
from oarlock._trace.training import Mode
from oarlock.errors import UsageError

_CONFIGS: dict[str, dict[str, Any]] = {
    "a_sync_configs": {
        "k_steps": 0,
        "launch_barrier": True,
        "lr_decay_steps": 10,
        "heter_worker_device_guard": "cpu",
        "use_ps_gpu": 0,
        # Paddle's own runtime reads none of these. `max_staleness` is the nearest.
        "max_merge_var_num": 1,
        "send_queue_size": 16,
        "independent_recv_thread": False,
        "min_send_grad_num_before_recv": 1,
        "thread_pool_size": 1,
        "send_wait_times": 1,
        "runtime_split_send_recv": False,
    },
    "trainer_desc_configs": {
        "dump_fields_path": "",
        "dump_fields": [],
        "dump_param": [],
        # Merges the totals of Paddle's threads. A worker here has only one set.
        "stat_var_names": [],
        "local_sparse": [],
        "remote_sparse": [],
    },
    # For saves to HDFS, which are refused by their paths.
    "fs_client_param": {"uri": "", "user": "", "passwd": "", "hadoop_bin": ""},
}


class DistributedStrategy:
    """How workers share their updates: async by default, sync if `a_sync` is false, and geo if
    `a_sync_configs["k_steps"]` is above 0. Assigning a dict of configs changes only its keys.

    Paddle lacks `half_async`, `max_staleness` and `lanes`, which are as in a job file.
    """

    def __init__(self) -> None:
        vars(self).update({name: dict(defaults) for name, defaults in _CONFIGS.items()})
        vars(self).update(a_sync=True, auto=False, sparse_table_configs={})
        vars(self).update(half_async=False, max_staleness=1, lanes=None)
        vars(self).update(adam_d2sum=False, is_fl_ps_mode=False, is_with_coordinator=False)

    a_sync: bool
    auto: bool
    adam_d2sum: bool
    is_fl_ps_mode: bool
    is_with_coordinator: bool
    half_async: bool
    max_staleness: int
    lanes: int | None
    a_sync_configs: dict[str, Any]
    trainer_desc_configs: dict[str, Any]
    fs_client_param: dict[str, Any]
    sparse_table_configs: Mapping[str, Any]

    def __setattr__(self, name: str, value: Any) -> None:
        current = getattr(self, name)
        if isinstance(current, bool) and not isinstance(value, bool):
            raise UsageError(f"`{name}` is True or False, not {value!r}")
        if name in _CONFIGS:
            value = current | dict(value)
            _check_keys(name, value)
        vars(self)[name] = value

    def __getattr__(self, name: str) -> NoReturn:
        missing("DistributedStrategy")(name)

    def __repr__(self) -> str:
        return f"DistributedStrategy({vars(self)})"

    def _heter_device(self) -> str:
        device = str(self.a_sync_configs["heter_worker_device_guard"]).lower()
        if device not in ("cpu", "gpu"):
            raise UsageError(f"`heter_worker_device_guard` is {device!r}; give 'cpu' or 'gpu'")
        return device

    def _mode(self) -> Mode:
        for name in _CONFIGS:
            _check_keys(name, getattr(self, name))
        configs, dumps = self.a_sync_configs, self.trainer_desc_configs
        only("a_sync_configs", use_ps_gpu=(configs["use_ps_gpu"], 0))
        only(
            "DistributedStrategy",
            is_fl_ps_mode=(self.is_fl_ps_mode, False),
            is_with_coordinator=(self.is_with_coordinator, False),
            local_sparse=(dumps["local_sparse"], []),
            remote_sparse=(dumps["remote_sparse"], []),
        )
        # PaddleRec's trainers turn it on unless told not to, so it cannot be an error.
        if self.adam_d2sum:
            warnings.warn(
                "`adam_d2sum` is not in Oarlock; the given optimizer is used", stacklevel=3
            )
        return Mode(
            self.a_sync or self.auto,
            -1 if self.auto else whole("k_steps", configs["k_steps"], -1),
            self.half_async,
            whole("max_staleness", self.max_staleness, 0),
            bool(configs["launch_barrier"]),
            None if self.lanes is None else whole("lanes", self.lanes),
        )


def _check_keys(name: str, configs: Mapping[str, Any]) -> None:
    if unknown := configs.keys() - _CONFIGS[name]:
        raise UsageError(f"`{name}` has no `{min(unknown)}`; it has {', '.join(_CONFIGS[name])}")
