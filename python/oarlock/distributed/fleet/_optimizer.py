"""`distributed_optimizer`."""

from collections.abc import Mapping, Sequence
from typing import Any

from oarlock._trace.embeddings import apart_from_sparse
from oarlock._trace.job import Job
from oarlock._trace.process import process
from oarlock._trace.program import default_main_program
from oarlock._trace.scope import global_scope
from oarlock._trace.training import Training
from oarlock._trace.variable import Variable
from oarlock.distributed.fleet._strategy import DistributedStrategy
from oarlock.distributed.fleet._tables import table_options
from oarlock.errors import UsageError
from oarlock.optimizer import Optimizer
from oarlock.optimizer._minimize import Weights
from oarlock.regularizer import L1Decay


class DistributedOptimizer:
    def __init__(self, dense: Optimizer, sparse: Optimizer, strategy: DistributedStrategy) -> None:
        self._dense, self._sparse, self._strategy = dense, sparse, strategy

    def minimize(
        self,
        loss: Variable | Sequence[Variable],
        startup_program: Any = None,
        parameter_list: Weights = None,
        no_grad_set: Weights = None,
    ) -> tuple[list[Any], list[Any]]:
        """Makes the default program the job's. Every process calls it, with the same model.

        pslib's `minimize([loss], [scope])` works too: a job has one set of weights in any scope.
        """
        program, strategy = default_main_program(), self._strategy
        tables = {each.name: each for each in program.all_parameters() if each._op == "table"}
        period = strategy.a_sync_configs["lr_decay_steps"]
        training = Training(
            self._dense._native_rule(period),
            self._sparse._native_rule(period),
            strategy._mode(),
            tables=table_options(strategy.sparse_table_configs, tables),
        )
        heter_device = strategy._heter_device()
        dumps = strategy.trainer_desc_configs
        program._fleet_opt |= {key: dumps[key] for key in dumps if key.startswith(("dump", "stat"))}

        # Paddle's servers keep a sparse embedding in a table, whatever the optimizer.
        dense = apart_from_sparse(program) - training.tables.keys()
        goal = self._dense._goal(
            loss, training, parameter_list, no_grad_set, lambda table: table.name in dense
        )
        if process.is_distributed:
            assert process.options.output is not None
            process.shared = Job(
                process.role(), process.options.output, goal, global_scope()._starts
            )
            process.jobs.append(process.shared)
            if stage := process.role().heter_stage:
                guarded = program._stage_devices
                process.shared.use(guarded[stage] if stage < len(guarded) else heter_device)
        program._goal, process.program = goal, program
        return [], []


def distributed_optimizer(
    optimizer: Optimizer,
    strategy: DistributedStrategy | Mapping[str, Any] | None = None,
    *,
    sparse_optimizer: Optimizer | None = None,
) -> DistributedOptimizer:
    """`sparse_optimizer`, which Paddle lacks, gives the tables a rule of their own."""
    process.role()
    if isinstance(strategy, Mapping):
        if strategy:
            raise UsageError(
                f"pslib's strategy key `{next(iter(strategy))}` is not supported; give a"
                " `DistributedStrategy`, with the tables' settings in `sparse_table_configs`"
            )
        strategy = None
    sparse = sparse_optimizer or optimizer
    if not (isinstance(optimizer, Optimizer) and isinstance(sparse, Optimizer)):
        raise UsageError("`distributed_optimizer` takes one of `oarlock.optimizer`'s classes")
    if sparse is not optimizer and (sparse._clip or sparse._parameters is not None):
        raise UsageError(
            "give `grad_clip` and `parameters` to the first optimizer, for all weights"
        )
    if isinstance(sparse._decay, L1Decay) and sparse._decay.coeff and sparse is not optimizer:
        raise UsageError("give `L1Decay` to the first optimizer, or to a table's `ParamAttr`")
    return DistributedOptimizer(
        optimizer, sparse, strategy or process.strategy or DistributedStrategy()
    )
