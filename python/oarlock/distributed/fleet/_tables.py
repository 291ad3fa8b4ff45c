"""Reads `sparse_table_configs`, whose keys are like `table_parameters.NAME.accessor.SETTING`.

Paddle wants them in a dict for each table, under its name. Here they may also stand alone.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from oarlock._trace.refuse import number, one_of, whole
from oarlock._trace.training import Rule, TableOptions
from oarlock._trace.variable import Parameter
from oarlock.errors import UsageError

_KEY = re.compile(r"table_parameters\.(.+?)\.(accessor\..+|\w+)")
_RULE_KEY = re.compile(r"accessor\.(embedx?)_sgd_param\.((?:\w+\.)?\w+)")

_NUMBERS = [
    "nonclk_coeff",
    "click_coeff",
    "show_click_decay_rate",
    "delete_threshold",
    "base_threshold",
    "delta_threshold",
]
_DAYS = ["delete_after_unseen_days", "delta_keep_days"]
# Where rows are kept, which changes no result.
_STORAGE = ["shard_num", "accessor.fea_dim", "accessor.ctr_accessor_param.ssd_unseenday_threshold"]
# Oarlock's name for each, and the group of keys from which Paddle reads its settings.
_RULES = {
    "SparseNaiveSGDRule": ("pslib_naive", "naive"),
    "SparseAdaGradSGDRule": ("pslib_adagrad", "adagrad"),
    "StdAdaGradSGDRule": ("pslib_std_adagrad", "adagrad"),
    "SparseAdaGradV2SGDRule": ("pslib_adagrad_v2", "adagrad"),
    "SparseAdamSGDRule": ("pslib_adam", "adam"),
    "SparseSharedAdamSGDRule": ("pslib_shared_adam", "adam"),
}
_RENAMED = {"beta1_decay_rate": "beta1", "beta2_decay_rate": "beta2", "ada_epsilon": "epsilon"}


def table_options(
    configs: Mapping[str, Any], tables: Mapping[str, Parameter]
) -> dict[str, TableOptions]:
    settings: dict[str, dict[str, Any]] = {}
    groups = (own if isinstance(own, Mapping) else {key: own} for key, own in configs.items())
    for key, value in (setting for group in groups for setting in group.items()):
        match = _KEY.fullmatch(key)
        if not match or match[1] not in tables:
            raise UsageError(
                f"`sparse_table_configs` has `{key}`; its keys start with `table_parameters.NAME.`,"
                f" and the tables are {', '.join(tables)}"
            )
        settings.setdefault(match[1], {})[match[2]] = value
    return {name: _options(tables[name], own) for name, own in settings.items()}


def _options(table: Parameter, settings: dict[str, Any]) -> TableOptions:
    options, where = TableOptions(), f"table {table.name}"
    rules: dict[str, dict[str, Any]] = {}
    for key, value in settings.items():
        short = key.removeprefix("accessor.ctr_accessor_param.")
        if rule := _RULE_KEY.fullmatch(key):
            rules.setdefault(rule[1], {})[rule[2]] = value
        elif short in _NUMBERS or key == "accessor.embedx_threshold":
            options.numbers[short.removeprefix("accessor.")] = number(key, value)
        elif short in _DAYS:
            options.numbers[short] = whole(key, value, 0, 65000)
        elif key == "table_class":
            one_of(where, key, value, "MemorySparseTable", "CommonSparseTable")
        elif key == "accessor.accessor_class":
            one_of(where, key, value, "SparseAccessor")
        elif key == "accessor.embedx_dim":
            one_of(where, key, value, table.shape[1] - 1)
        elif key not in _STORAGE:
            raise UsageError(f"`sparse_table_configs` has no `{key}` for {where}")
    if "embedx" in rules:
        options.optimizer = _rule(where, rules["embedx"])
        if (spread := options.optimizer.numbers.pop("initial_range", None)) is not None:
            options.numbers["initial_range"] = spread
    if "embed" in rules:
        # The first weight has a rule of its own only in rows that start narrow, where it is 0.
        options.numbers.setdefault("embedx_threshold", 0)
        options.embed_optimizer = _rule(where, rules["embed"])
        options.embed_optimizer.numbers.pop("initial_range", None)
    return options


def _rule(where: str, given: dict[str, Any]) -> Rule:
    name = given.pop("name", "SparseAdamSGDRule")  # As in Paddle.
    one_of(where, "name", name, *_RULES)
    (kind, own_group), settings = _RULES[name], {}
    for key, value in given.items():
        group, _, setting = key.rpartition(".")
        if group not in ("", own_group):
            raise UsageError(
                f"{where} has `{key}`, but its rule is {name}, which reads only `{own_group}.*`;"
                " give the rule's `name`, or remove the key"
            )
        settings[_RENAMED.get(setting, setting)] = value
    rate = settings.pop("learning_rate", 0.001 if own_group == "adam" else 0.05)
    if "weight_bounds" in settings:
        bounds = settings.pop("weight_bounds")
        if not isinstance(bounds, Sequence) or len(bounds) != 2:
            raise UsageError(f"{where} has `weight_bounds` {bounds!r}; give [lowest, highest]")
        settings["min_bound"], settings["max_bound"] = bounds
    numbers = {key: number(key, value) for key, value in settings.items()}
    return Rule(kind, number("learning_rate", rate), numbers)
