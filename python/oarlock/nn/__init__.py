"""Layers under Paddle's names. Calling one traces it into the default program."""

from oarlock._trace.refuse import missing
from oarlock.nn import functional, initializer
from oarlock.nn._clip import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
from oarlock.nn._layer import Layer, LayerList, ParameterList, Sequential
from oarlock.nn._plain import (
    ELU,
    BCELoss,
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    Dropout,
    Flatten,
    L1Loss,
    LeakyReLU,
    MSELoss,
    ReLU,
    Sigmoid,
    Silu,
    Softmax,
    Softplus,
    Tanh,
)
from oarlock.nn._weighted import BatchNorm1D, Conv1D, Embedding, LayerNorm, Linear, PReLU

__all__ = [
    "ELU",
    "BCELoss",
    "BCEWithLogitsLoss",
    "BatchNorm1D",
    "ClipGradByGlobalNorm",
    "ClipGradByNorm",
    "ClipGradByValue",
    "Conv1D",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Flatten",
    "L1Loss",
    "Layer",
    "LayerList",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "MSELoss",
    "PReLU",
    "ParameterList",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Silu",
    "Softmax",
    "Softplus",
    "Tanh",
    "functional",
    "initializer",
]
__getattr__ = missing(__name__, {"BatchNorm": "use `BatchNorm1D`"})
