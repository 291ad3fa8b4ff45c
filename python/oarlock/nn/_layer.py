"""`Layer`, and the layers that only hold others."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from oarlock._trace.parameters import make
from oarlock._trace.program import generate, is_paddle
from oarlock._trace.refuse import only
from oarlock._trace.variable import Parameter, dtype_of
from oarlock.errors import UsageError
from oarlock.nn.initializer import Initializer


class Layer:
    """A part of a model. Calling it traces its `forward` into the default program."""

    def __init__(self, name_scope: str | None = None, dtype: Any = "float32") -> None:
        only("Layer", dtype=(dtype_of(dtype), "float32"))
        # Saved models hold these names, and Paddle's differ from Oarlock's own after a digit.
        ends = "a-z" if is_paddle() else "a-z0-9"
        words = re.sub(f"(?<=[{ends}])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", type(self).__name__)
        self._dtype = "float32"
        self._full_name = generate(name_scope or words.lower())
        self._sub_layers: dict[str, Layer] = {}
        self._parameters: dict[str, Parameter] = {}
        self.training = True

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        raise UsageError(f"`{type(self).__name__}` has no `forward`")

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.forward(*inputs, **kwargs)

    def full_name(self) -> str:
        return self._full_name

    def create_parameter(
        self,
        shape: Sequence[int],
        attr: Any = None,
        dtype: Any = None,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
    ) -> Any:
        """A `Parameter`, or None if `attr` is False."""
        only("create_parameter", dtype=(dtype_of(dtype or "float32"), "float32"))
        if attr is False:
            return None
        return make("parameter", self._full_name, shape, attr, is_bias, default_initializer)

    def add_sublayer(self, name: str, sublayer: Layer) -> Any:
        self._sub_layers[name] = sublayer
        return sublayer

    def add_parameter(self, name: str, parameter: Parameter) -> Parameter:
        self._parameters[name] = parameter
        return parameter

    def register_buffer(self, name: str, tensor: Any, persistable: bool = True) -> None:
        """A constant is part of the program, so there is nothing to save."""
        setattr(self, name, tensor)

    def apply(self, fn: Callable[[Layer], None]) -> Layer:
        for layer in self.children():
            layer.apply(fn)
        fn(self)
        return self

    def named_sublayers(
        self, prefix: str = "", include_self: bool = False
    ) -> Iterator[tuple[str, Layer]]:
        if include_self:
            yield prefix, self
        for name, layer in self._sub_layers.items():
            yield from layer.named_sublayers(_joined(prefix, name), True)

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        return list(dict.fromkeys(layer for _, layer in self.named_sublayers("", include_self)))

    def children(self) -> Iterator[Layer]:
        return iter(self._sub_layers.values())

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        seen = set()
        for path, layer in self.named_sublayers(prefix, True):
            for name, parameter in layer._parameters.items():
                if parameter not in seen and (include_sublayers or layer is self):
                    seen.add(parameter)
                    yield _joined(path, name), parameter

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        return [parameter for _, parameter in self.named_parameters("", include_sublayers)]

    def train(self) -> None:
        for layer in self.sublayers(True):
            layer.training = True

    def eval(self) -> None:
        for layer in self.sublayers(True):
            layer.training = False

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Layer | Parameter) and "_parameters" not in vars(self):
            raise UsageError(
                f"`{type(self).__name__}.__init__` must call `super().__init__()` first"
            )
        for members, kind in [("_sub_layers", Layer), ("_parameters", Parameter)]:
            if isinstance(value, kind):
                vars(self)[members][name] = value
            else:
                vars(self).get(members, {}).pop(name, None)
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        for members in ("_sub_layers", "_parameters"):
            if name in vars(self).get(members, {}):
                return vars(self)[members][name]
        raise AttributeError(
            f"`{type(self).__name__}` has no `{name}`, and neither has Oarlock's `nn.Layer`"
        )


class LayerList(Layer):
    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        self.extend(sublayers or [])

    def append(self, sublayer: Layer) -> LayerList:
        self.add_sublayer(str(len(self)), sublayer)
        return self

    def extend(self, sublayers: Iterable[Layer]) -> LayerList:
        for sublayer in sublayers:
            self.append(sublayer)
        return self

    def __getitem__(self, index: int | slice | str) -> Any:
        return self._sub_layers[index] if isinstance(index, str) else list(self)[index]

    def __iter__(self) -> Iterator[Layer]:
        return self.children()

    def __len__(self) -> int:
        return len(self._sub_layers)


class Sequential(LayerList):
    """Takes layers, or pairs of a name and a layer, and applies them in order."""

    def __init__(self, *layers: Layer | tuple[str, Layer]) -> None:
        super().__init__()
        for at, layer in enumerate(layers):
            self.add_sublayer(*((str(at), layer) if isinstance(layer, Layer) else layer))

    def forward(self, input: Any) -> Any:
        for layer in self:
            input = layer(input)
        return input


class ParameterList(Layer):
    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        super().__init__()
        for parameter in parameters or []:
            self.append(parameter)

    def append(self, parameter: Parameter) -> ParameterList:
        self.add_parameter(str(len(self)), parameter)
        return self

    def __getitem__(self, index: int) -> Parameter:
        return list(self)[index]

    def __iter__(self) -> Iterator[Parameter]:
        return iter(self._parameters.values())

    def __len__(self) -> int:
        return len(self._parameters)


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name
