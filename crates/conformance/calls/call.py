"""A call to PyTorch, by the name and the arguments that the runner's tables know it by.

An f64 tensor among the arguments takes each of the call's dtypes in turn, and any other keeps its
own. One that requires a gradient has its gradient checked.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

DTypes = tuple[torch.dtype, ...]
Function = Callable[..., Any]

F32: DTypes = (torch.float32,)
F64: DTypes = (torch.float64,)
FULL: DTypes = (torch.float32, torch.float64)
FLOATS: DTypes = (*FULL, torch.bfloat16, torch.float16)
SIGNED: DTypes = (torch.int64, torch.int32)
INTEGERS: DTypes = (*SIGNED, torch.uint8)


@dataclass(frozen=True)
class Layer:
    init: dict[str, Any]
    state: dict[str, Tensor]
    training: bool


@dataclass(frozen=True)
class Call:
    name: str
    function: Function
    args: dict[str, Any]
    dtypes: DTypes
    # With a layer, the function takes its state before the arguments.
    layer: Layer | None = None
    refused: bool = False
    depends_on_dtype: bool = False
    relative: bool = False

    def only(self, dtypes: DTypes) -> "Call":
        return replace(self, dtypes=dtypes)

    def natively(self) -> "Call":
        """For a call that would mean something else in f64, as `nan_to_num` would."""
        return replace(self, depends_on_dtype=True)

    def to_every_digit(self) -> "Call":
        """For results that must have their leading digits right, however small they are."""
        return replace(self, relative=True)


class Op:
    """Makes calls of one function, with defaults for the arguments that a call leaves out."""

    def __init__(
        self, name: str, function: Function, dtypes: DTypes = FLOATS, /, **defaults: Any
    ) -> None:
        self.plain = Call(name, function, defaults, dtypes)

    def __call__(self, /, **args: Any) -> Call:
        return replace(self.plain, args=self.plain.args | args)

    def refuses(self, /, **args: Any) -> Call:
        return replace(self(**args), refused=True)


def torch_op(name: str, dtypes: DTypes = FLOATS, /, **defaults: Any) -> Op:
    """The function of that name in `torch.nn.functional` or `torch`, less any `.variant`."""
    stem = name.partition(".")[0]
    function = getattr(torch.nn.functional, stem, None) or getattr(torch, stem)
    return Op(name, function, dtypes, **defaults)
