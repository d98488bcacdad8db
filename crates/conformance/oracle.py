"""Runs one call in PyTorch, and describes it as a case.

The call runs twice. The run in its own dtype gives the results' dtypes, and one in f64 on the same
inputs gives their values, so that a case holds none of PyTorch's own rounding.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from calls.call import Call
from calls.draws import Draws
from torch import Tensor

Case = dict[str, Any]
Arguments = dict[str, Any]


def map_tensors(arguments: Arguments, change: Callable[[Tensor], Any]) -> Arguments:
    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return [changed(item) for item in value]
        return change(value) if isinstance(value, Tensor) else value

    return {name: changed(value) for name, value in arguments.items()}


def named_tensors(arguments: Arguments) -> Iterator[tuple[str, Tensor]]:
    """Each tensor under its name, or as `name.0` if it is in a list."""
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            yield name, value
        elif isinstance(value, list):
            yield from named_tensors({f"{name}.{i}": item for i, item in enumerate(value)})


def copy_as(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    copy = tensor.detach().to(dtype, copy=True)
    return copy.requires_grad_(tensor.requires_grad and dtype.is_floating_point)


def widened(tensor: Tensor) -> Tensor:
    return copy_as(tensor, torch.float64 if tensor.is_floating_point() else tensor.dtype)


def copied(tensor: Tensor) -> Tensor:
    return copy_as(tensor, tensor.dtype)


class Run:
    """A call's outputs, on copies of its tensors, since a layer writes to its buffers."""

    def __init__(
        self, call: Call, args: Arguments, state: Arguments, copy: Callable[[Tensor], Tensor]
    ) -> None:
        self.args = map_tensors(args, copy)
        self.state = map_tensors(state, copy)
        if call.layer:
            found = call.function(self.state, **self.args)
        else:
            found = call.function(**self.args)
        self.outputs: list[Tensor] = [found] if isinstance(found, Tensor) else list(found)

    def gradients(self, cotangents: list[Tensor | None]) -> dict[str, Tensor]:
        terms = [
            (output * cotangent).sum()
            for output, cotangent in zip(self.outputs, cotangents, strict=True)
            if cotangent is not None and output.requires_grad
        ]
        if not terms:
            return {}
        tensors = named_tensors(self.args | self.state)
        sources = {name: tensor for name, tensor in tensors if tensor.requires_grad}
        found = torch.autograd.grad(terms, list(sources.values()), materialize_grads=True)
        return dict(zip(sources, found, strict=True))


def cotangent_for(output: Tensor) -> Tensor | None:
    if not output.is_floating_point():
        return None
    return Draws("cotangent").real(*output.shape, low=-1, high=1).detach().to(output.dtype)


def answer(call: Call, args: Arguments, state: Arguments) -> Case:
    native = Run(call, args, state, copied)
    exact = native if call.depends_on_dtype else Run(call, args, state, widened)
    results = {}
    for number, (output, like) in enumerate(zip(exact.outputs, native.outputs, strict=True)):
        results[f"out{number}"] = output.to(like.dtype)

    cotangents = [cotangent_for(output) for output in native.outputs]
    gradients = exact.gradients(cotangents)
    sources = dict(named_tensors(args | state))
    for name, gradient in gradients.items():
        results[f"grad.{name}"] = gradient.to(sources[name].dtype)
    for name, tensor in state.items():
        if not tensor.requires_grad:
            results[f"state.{name}"] = exact.state[name].to(tensor.dtype)

    case: Case = {"results": results}
    if gradients:
        case["grad"] = list(gradients)
        case |= map_tensors({"cotangents": cotangents}, reference)
    if call.relative:
        case["match"] = "relative"
    return case


def refusal(call: Call, args: Arguments, state: Arguments) -> Case:
    try:
        Run(call, args, state, copied)
    except (AssertionError, IndexError, RuntimeError, ValueError):
        return {"error": True}
    raise ValueError(f"PyTorch does not refuse {call.name} of {args}")


def reference(tensor: Tensor) -> dict[str, Any]:
    return {"tensor": tensor}


def strided_reference(tensor: Tensor) -> dict[str, Any]:
    if tensor.dim() == 0:
        return reference(tensor)
    return reference(tensor) | {"layout": "transposed" if tensor.dim() > 1 else "strided"}


def make_case(call: Call, dtype: torch.dtype, strided: bool) -> Case:
    """With `strided`, the case asks for its arguments as views that are not contiguous."""

    def in_dtype(tensor: Tensor) -> Tensor:
        return copy_as(tensor, dtype if tensor.dtype == torch.float64 else tensor.dtype)

    args = map_tensors(call.args, in_dtype)
    state = map_tensors(call.layer.state if call.layer else {}, in_dtype)
    case: Case = {"args": map_tensors(args, strided_reference if strided else reference)}
    if call.layer:
        case["init"] = call.layer.init
        case["state"] = map_tensors(state, reference)
        case["training"] = call.layer.training
    try:
        return case | (refusal if call.refused else answer)(call, args, state)
    except Exception as error:
        error.add_note(f"in {call.name}, in {dtype}, of {args}")
        raise
