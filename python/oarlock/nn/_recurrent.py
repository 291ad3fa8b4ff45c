"""Recurrent cells, and the layers that step them along a sequence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from oarlock._tensor import concat, matmul, stack, tanh, unsqueeze, where, zeros
from oarlock._trace.layout import swapped
from oarlock._trace.loop import loop
from oarlock._trace.refuse import one_of, whole
from oarlock._trace.sizes import axes_of
from oarlock._trace.variable import Variable, tensor, trace
from oarlock.nn._activations import dropout, relu
from oarlock.nn._layer import Layer, LayerList
from oarlock.nn.functional import sequence_mask
from oarlock.nn.initializer import Uniform


class RNNCellBase(Layer):
    """A subclass gives `state_shape`, and a `forward` from an input and states to an output and the
    next states."""

    state_shape: Any

    def get_initial_states(self, batch_ref: Variable, *, batch_dim_idx: int = 0) -> Any:
        rows, shape = axes_of(batch_ref)[batch_dim_idx], self.state_shape
        if isinstance(shape[0], Sequence):
            return tuple(zeros([rows, *each]) for each in shape)
        return zeros([rows, *shape])


class _Gated(RNNCellBase):
    _gates: ClassVar[int]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size = input_size, whole("hidden_size", hidden_size)
        self.state_shape = (hidden_size,)
        width, start = self._gates * hidden_size, Uniform(-(hidden_size**-0.5), hidden_size**-0.5)
        make = self.create_parameter
        self.weight_ih = make([width, input_size], weight_ih_attr, default_initializer=start)
        self.weight_hh = make([width, hidden_size], weight_hh_attr, default_initializer=start)
        self.bias_ih = make([width], bias_ih_attr, None, True, start)
        self.bias_hh = make([width], bias_hh_attr, None, True, start)

    def forward(self, inputs: Variable, states: Any = None) -> tuple[Variable, Any]:
        states = self.get_initial_states(inputs) if states is None else states
        return self._step(self._of_input(inputs), states)

    def _of_input(self, x: Variable) -> Variable:
        return _linear(x, self.weight_ih, self.bias_ih)

    def _step(self, of_input: Variable, states: Any) -> tuple[Variable, Any]:
        raise NotImplementedError


def _linear(x: Variable, weight: Variable, bias: Variable | None) -> Variable:
    product = matmul(x, weight, transpose_y=True)
    return product if bias is None else product + bias


class SimpleRNNCell(_Gated):
    _gates = 1

    def __init__(
        self, input_size: int, hidden_size: int, activation: str = "tanh", *more: Any, **named: Any
    ) -> None:
        super().__init__(input_size, hidden_size, *more, **named)
        one_of("SimpleRNNCell", "activation", activation, "tanh", "relu")
        self._activation = tanh if activation == "tanh" else relu

    def _step(self, of_input: Variable, states: Any) -> tuple[Variable, Any]:
        hidden = self._activation(of_input + _linear(states, self.weight_hh, self.bias_hh))
        return hidden, hidden


class GRUCell(_Gated):
    _gates = 3

    def _step(self, of_input: Variable, states: Any) -> tuple[Variable, Any]:
        of_hidden = _linear(states, self.weight_hh, self.bias_hh)
        hidden = trace("gru_cell", [of_input, of_hidden, states], states.shape)
        return hidden, hidden


class LSTMCell(_Gated):
    _gates = 4

    def __init__(self, *settings: Any, **named: Any) -> None:
        super().__init__(*settings, **named)
        self.state_shape = self.state_shape, self.state_shape

    def _step(self, of_input: Variable, states: Any) -> tuple[Variable, Any]:
        gates = of_input + _linear(states[0], self.weight_hh, self.bias_hh)
        both = trace("lstm_cell", [gates, states[1]], (), lambda net, *it: net.lstm_cell(*it))
        hidden = trace("hidden", [both], states[0].shape, lambda _, pair: pair[0])
        return hidden, (hidden, trace("cell", [both], states[1].shape, lambda _, pair: pair[1]))


class RNN(Layer):
    """Steps any cell. Beyond its `sequence_length`, an example keeps its states."""

    def __init__(self, cell: Any, is_reverse: bool = False, time_major: bool = False) -> None:
        super().__init__()
        self.cell, self.is_reverse, self.time_major = cell, is_reverse, time_major

    def forward(
        self, inputs: Variable, initial_states: Any = None, sequence_length: Variable | None = None
    ) -> tuple[Variable, Any]:
        cell, axis, states = self.cell, 0 if self.time_major else 1, initial_states
        if states is None:
            states = cell.get_initial_states(tensor("RNN", inputs), batch_dim_idx=1 - axis)
        # One product then takes all steps' inputs to the gates.
        is_plain = type(cell).forward is _Gated.forward
        sequences = [cell._of_input(inputs) if is_plain else inputs]
        if sequence_length is not None:
            sequences.append(_is_within(sequence_length, inputs, axis))
        is_single = isinstance(states, Variable)

        def step(places: list[Variable], old: list[Variable]) -> Any:
            output, new = (cell._step if is_plain else cell)(
                places[0], old[0] if is_single else old
            )
            new = [new] if is_single else list(new)
            for is_within in places[1:]:
                new = [where(is_within, *pair) for pair in zip(new, old, strict=True)]
            return [output], new

        carried = [states] if is_single else list(states)
        (outputs,), last = loop(step, sequences, carried, axis, self.is_reverse)
        return outputs, last[0] if is_single else tuple(last)


def _is_within(lengths: Variable, sequence: Variable, axis: int) -> Variable:
    return unsqueeze(swapped(sequence_mask(lengths, axes_of(sequence)[axis]), 1, axis), -1)


class BiRNN(Layer):
    def __init__(self, cell_fw: Any, cell_bw: Any, time_major: bool = False) -> None:
        super().__init__()
        self._both = LayerList([RNN(cell_fw, False, time_major), RNN(cell_bw, True, time_major)])

    def forward(
        self, inputs: Variable, initial_states: Any = None, sequence_length: Variable | None = None
    ) -> tuple[Variable, Any]:
        pairs = zip(self._both, initial_states or (None, None), strict=True)
        outputs, last = zip(*(rnn(inputs, it, sequence_length) for rnn, it in pairs), strict=True)
        return concat(outputs, -1), last


class _Stacked(Layer):
    """States are [layers * directions, batch, hidden_size]."""

    _cell: ClassVar[type[_Gated]]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        **settings: Any,
    ) -> None:
        super().__init__()
        one_of(type(self).__name__, "direction", direction, "forward", "bidirect", "bidirectional")
        self._directions, self._dropout = 1 + (direction != "forward"), dropout
        self._axis = 0 if time_major else 1
        widths = [input_size] + [hidden_size * self._directions] * (
            whole("num_layers", num_layers) - 1
        )
        self._layers = LayerList(
            RNN(self._cell(width, hidden_size, **settings), is_reverse, time_major)
            for width in widths
            for is_reverse in (False, True)[: self._directions]
        )

    def forward(
        self, inputs: Variable, initial_states: Any = None, sequence_length: Variable | None = None
    ) -> tuple[Variable, Any]:
        outputs: list[Variable] = []
        last = []
        for at, layer in enumerate(self._layers):
            if at and at % self._directions == 0:
                inputs = dropout(_beside(outputs), self._dropout, training=self.training)
                outputs = []
            states = initial_states
            if states is not None:
                states = states[at] if isinstance(states, Variable) else [it[at] for it in states]
            output, states = layer(inputs, states, sequence_length)
            outputs.append(output)
            last.append(states)
        result = _beside(outputs)
        if sequence_length is not None:
            result = where(_is_within(sequence_length, inputs, self._axis), result, 0.0)
        if isinstance(last[0], Variable):
            return result, stack(last)
        return result, tuple(stack(each) for each in zip(*last, strict=True))


def _beside(outputs: list[Variable]) -> Variable:
    return outputs[0] if len(outputs) == 1 else concat(outputs, -1)


class SimpleRNN(_Stacked):
    _cell = SimpleRNNCell


class GRU(_Stacked):
    _cell = GRUCell


class LSTM(_Stacked):
    _cell = LSTMCell
