"""Multi-head attention, and the Transformer's encoder."""

from dataclasses import replace
from typing import Any

from oarlock._trace.parameters import ParamAttr
from oarlock._trace.refuse import only, whole
from oarlock._trace.variable import Variable, apply, trace
from oarlock.errors import UsageError
from oarlock.nn._activations import activated
from oarlock.nn._layer import Layer, LayerList
from oarlock.nn._norms import LayerNorm
from oarlock.nn._plain import Dropout
from oarlock.nn._weighted import Linear


class MultiHeadAttention(Layer):
    """Over [batch, places, embed_dim]. A mask of truths or integers hides the keys where it is 0,
    and one of floats is added to the scores."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        super().__init__()
        only("MultiHeadAttention", need_weights=(need_weights, False))
        if whole("embed_dim", embed_dim) % whole("num_heads", num_heads):
            raise UsageError(f"{num_heads} heads cannot share an `embed_dim` of {embed_dim} evenly")
        self.num_heads, self._dropout = num_heads, Dropout(dropout)
        widths = embed_dim, kdim or embed_dim, vdim or embed_dim, embed_dim
        layers = [Linear(width, embed_dim, weight_attr, bias_attr) for width in widths]
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = layers

    def forward(
        self,
        query: Variable,
        key: Variable | None = None,
        value: Variable | None = None,
        attn_mask: Variable | None = None,
    ) -> Variable:
        key, value = (query if each is None else each for each in (key, value))
        inputs = [self.q_proj(query), self.k_proj(key), self.v_proj(value)]
        if attn_mask is not None:
            inputs.append(attn_mask if attn_mask.dtype == "float32" else (attn_mask - 1.0) * 1e9)
        emit = apply("attention", self.num_heads, self._dropout.p if self.training else 0)
        result: Variable = self.out_proj(trace("attention", inputs, inputs[0].shape, emit))
        return result


class TransformerEncoderLayer(Layer):
    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
        layer_norm_eps: float = 1e-5,
    ) -> None:
        settings = {key: it for key, it in locals().items() if key not in ("self", "__class__")}
        super().__init__()
        self._settings = settings
        weights, biases = _two(weight_attr), _two(bias_attr)
        rate = dropout if attn_dropout is None else attn_dropout
        self.self_attn = MultiHeadAttention(
            d_model, nhead, rate, weight_attr=weights[0], bias_attr=biases[0]
        )
        self.linear1 = Linear(d_model, dim_feedforward, weights[1], biases[1])
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, weights[1], biases[1])
        self.norm1, self.norm2 = (LayerNorm(d_model, layer_norm_eps) for _ in range(2))
        self.dropout1, self.dropout2 = Dropout(dropout), Dropout(dropout)

    def forward(self, src: Variable, src_mask: Variable | None = None) -> Variable:
        def attend(x: Variable) -> Any:
            return self.dropout1(self.self_attn(x, attn_mask=src_mask))

        def feed_forward(x: Variable) -> Any:
            x = activated("TransformerEncoderLayer", self.linear1(x), self._settings["activation"])
            return self.dropout2(self.linear2(self.dropout(x)))

        for block, norm in [(attend, self.norm1), (feed_forward, self.norm2)]:
            is_before = self._settings["normalize_before"]
            src = src + block(norm(src)) if is_before else norm(src + block(src))
        return src


def _two(attr: Any) -> list[Any]:
    """For the attention and for the layers after it."""
    if isinstance(attr, ParamAttr) and attr.name:
        return [replace(attr, name=f"{attr.name}_{at}") for at in range(2)]
    return list(attr) if isinstance(attr, list | tuple) else [attr, attr]


class TransformerEncoder(Layer):
    """`encoder_layer`, and then more that are made like it."""

    def __init__(
        self, encoder_layer: TransformerEncoderLayer, num_layers: int, norm: Layer | None = None
    ) -> None:
        super().__init__()
        count = whole("num_layers", num_layers) - 1
        others = [type(encoder_layer)(**encoder_layer._settings) for _ in range(count)]
        self.layers, self.norm = LayerList([encoder_layer, *others]), norm

    def forward(self, src: Variable, src_mask: Variable | None = None) -> Variable:
        for layer in self.layers:
            src = layer(src, src_mask)
        return src if self.norm is None else self.norm(src)
