"""The nodes of a traced graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from oarlock._trace.places import present_stage
from oarlock._trace.program import default_main_program, generate, is_paddle
from oarlock._trace.refuse import missing
from oarlock.errors import UsageError

if TYPE_CHECKING:
    from oarlock._native import Var
    from oarlock._trace.parameters import ParamAttr, Start

# Takes the builder, the inputs' variables in it and then, if the op has any, its sizes.
Emit = Callable[..., "Var"]

# Where Paddle names an op's result otherwise. Scripts fetch by such names.
_PADDLE_NAMES = {
    "reshape": "reshape2",
    "transpose": "transpose2",
    "matmul": "matmul_v2",
    "add": "elementwise_add",
    "subtract": "elementwise_sub",
    "multiply": "elementwise_mul",
    "divide": "elementwise_div",
    # These must not use up the names of the layers, which their weights have.
    **{op: f"{op}_op" for op in ("batch_norm", "data_norm", "layer_norm", "gru_cell", "lstm_cell")},
}
_NEAREST = {"float": "float32", "float64": "float32", "int": "int64", "uint8": "int32"}


def _function(name: str) -> Any:
    from oarlock import _tensor

    # In a static program, Paddle's in-place forms such as `unsqueeze_` give a new variable too.
    plain = name.removesuffix("_")
    return getattr(_tensor, plain) if plain in _tensor.__all__ else missing("Variable")(name)


def _operator(name: str, reflected: bool = False) -> Callable[[Variable, Any], Variable]:
    def operator(own: Variable, other: Any) -> Variable:
        result: Variable = _function(name)(*((other, own) if reflected else (own, other)))
        return result

    return operator


class Variable:
    """A tensor of a program. It has a value only while an executor runs that program.

    In `shape`, -1 is a size that the feed decides. Tensor functions are also its methods.
    """

    # Makes numpy leave `array * variable` to this class.
    __array_ufunc__ = None

    def __init__(
        self,
        op: str,
        inputs: Sequence[Variable],
        shape: Iterable[int],
        emit: Emit | None = None,
        *,
        name: str = "",
        dtype: str = "float32",
        sizes: Sequence[Any] | None = None,
        again: Callable[..., Variable] | None = None,
        detail: Any = None,
    ) -> None:
        self._op, self._inputs, self.shape = op, tuple(inputs), tuple(shape)
        self.name, self.dtype = name or op, dtype
        self.stop_gradient = self.persistable = False
        self.lod_level = 0
        self._emit = emit
        # Numbers, or what `shape` gave. Lowering works out their values.
        self._sizes = sizes
        # If the op only moves values, the same op for inputs that have further axes behind.
        self._again = again
        # After `masked_select`, the mask that says which of its values count.
        self._selection: Variable | None = None
        # What lowering needs to know of this op.
        self._detail = detail
        self._readers: list[Variable] = []
        self._stage = present_stage()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Variable:
        return _operator("transpose")(self, range(self.ndim)[::-1])

    def dim(self) -> int:
        return self.ndim

    def astype(self, dtype: Any) -> Variable:
        return _operator("cast")(self, dtype)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __floordiv__, __mod__ = _operator("floor_divide"), _operator("remainder")
    __matmul__, __xor__ = _operator("matmul"), _operator("logical_xor")
    __gt__, __ge__ = _operator("greater_than"), _operator("greater_equal")
    __lt__, __le__ = _operator("less_than"), _operator("less_equal")
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Any:
        return _operator("equal")(self, other) if _is_operand(other) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return _operator("not_equal")(self, other) if _is_operand(other) else NotImplemented

    def __neg__(self) -> Variable:
        return self * -1

    def __abs__(self) -> Variable:
        result: Variable = _function("abs")(self)
        return result

    def __invert__(self) -> Variable:
        return _operator("equal")(self, 0)

    def __getitem__(self, index: Any) -> Variable:
        from oarlock._trace.slicing import subscript

        return subscript(self, index)

    def __bool__(self) -> NoReturn:
        raise UsageError(f"{self!r} has no value while a program is traced; use `where` to choose")

    def __deepcopy__(self, memo: Any) -> NoReturn:
        raise UsageError(f"a copy of {self!r} would share its name and values; make a new layer")

    def __getattr__(self, name: str) -> Any:
        return partial(_function(name), self)

    def __repr__(self) -> str:
        return f"`{self.name}` {self.dtype}{list(self.shape)}"


class Parameter(Variable):
    """Weights that the servers hold. Its op is `parameter`, `table`, or `held` by `data_norm`."""

    def __init__(
        self, op: str, name: str, shape: Sequence[int], attr: ParamAttr, start: Start
    ) -> None:
        super().__init__(op, (), shape, name=name)
        self.persistable, self.stop_gradient = True, not attr.trainable
        self._attr, self._start = attr, start
        self._program = default_main_program()
        self._table_settings: dict[str, float] = {}
        # Of an embedding: Paddle's `sparse`, and whether its size is no bound on its ids.
        self._is_sparse = self._is_unbounded = False

    @property
    def trainable(self) -> bool:
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self.stop_gradient = not value


def trace(
    op: str,
    inputs: Sequence[Variable],
    shape: Iterable[int],
    emit: Emit | None = None,
    *,
    elementwise: bool = False,
    **more: Any,
) -> Variable:
    """Adds an op to the default program. Without `emit`, it is the builder's method `op`."""
    program = default_main_program()
    for each in inputs:
        if each._op == "metric":
            raise UsageError(f"`{op}` cannot take the metric {each!r}, which is only fetched")
        if each._selection is not None and not elementwise:
            raise UsageError(
                f"`{op}` cannot take {each!r}, whose length only its mask tells; `reshape` it to"
                " known sizes first, or use `where`"
            )
    name = f"{generate(_PADDLE_NAMES.get(op, op) if is_paddle() else op)}.tmp_0"
    result = Variable(op, inputs, shape, emit or apply(op), name=name, **more)
    result._selection = next((x._selection for x in inputs if x._selection is not None), None)
    for each in inputs:
        each._readers.append(result)
        program.vars.setdefault(each.name, each)
    program.vars[name] = result
    return result


def apply(method: str, *numbers: float) -> Emit:
    return lambda net, *inputs: net.apply(method, list(inputs), list(numbers))


def arrange(method: str, *sizes: int) -> Emit:
    return lambda net, *inputs: net.arrange(method, list(inputs), list(sizes))


def walk(
    roots: Iterable[Variable], inputs_of: Callable[[Variable], Iterable[Variable]] | None = None
) -> Iterator[Variable]:
    """All that `roots` depend on, each after its inputs. A loop, since graphs can be deep."""
    seen: set[Variable] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            yield node
        elif node not in seen:
            seen.add(node)
            inputs = list(inputs_of(node) if inputs_of else node._inputs)
            stack += [(node, True), *((each, False) for each in reversed(inputs))]


def tensor(function: str, value: Any) -> Variable:
    if not isinstance(value, Variable):
        raise UsageError(f"`{function}` takes a program's variable, not a {type(value).__name__}")
    return value


def dtype_of(dtype: Any) -> str:
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    if is_paddle():
        name = _NEAREST.get(name, name)
    if name not in ("float32", "int64", "int32", "bool"):
        raise UsageError(f"dtype {name} is not supported; use float32, int64, int32 or bool")
    return name


def axis_of(function: str, x: Variable, axis: int, rank: int | None = None) -> int:
    rank = x.ndim if rank is None else rank
    if not -rank <= axis < rank:
        raise UsageError(f"`{function}` got axis {axis}, which {x!r} does not have")
    return axis % rank


def _is_operand(value: object) -> bool:
    return isinstance(value, Variable | int | float | np.number)
