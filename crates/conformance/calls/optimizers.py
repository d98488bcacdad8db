"""Optimisers and clipping."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .call import F32, F64, FULL, Call, Op
from .draws import INF, Draws

ADAM = {"betas": [0.8, 0.9], "eps": 1e-8}
# For each optimiser, its plain options and then changes to them. Each also has a weight decay.
OPTIONS: dict[str, list[dict[str, Any]]] = {
    "SGD": [
        {"momentum": 0.0, "dampening": 0.0, "nesterov": False},
        {"momentum": 0.9, "dampening": 0.3},
        {"momentum": 0.9, "nesterov": True},
    ],
    "Adam": [ADAM | {"amsgrad": False}, {"amsgrad": True}],
    "AdamW": [ADAM | {"amsgrad": False}, {"amsgrad": True}],
    "RAdam": [ADAM | {"decoupled_weight_decay": False}, {"decoupled_weight_decay": True}],
    "NAdam": [
        ADAM | {"momentum_decay": 0.004, "decoupled_weight_decay": False},
        {"momentum_decay": 0.1, "decoupled_weight_decay": True},
    ],
    "RMSprop": [
        {"alpha": 0.9, "eps": 1e-8, "momentum": 0.0, "centered": False},
        {"momentum": 0.5, "centered": True},
    ],
    "Adagrad": [
        {"lr_decay": 0.0, "initial_accumulator_value": 0.0, "eps": 1e-10},
        {"lr_decay": 0.2, "initial_accumulator_value": 0.5},
    ],
    "Adadelta": [{"rho": 0.9, "eps": 1e-2}, {"rho": 0.5}],
    "Adafactor": [{"beta2_decay": -0.8, "eps": [1e-7, 1e-3], "d": 1.0}, {"d": 2.0}],
}


def optimizer_op(name: str, /, **defaults: Any) -> Op:
    def path(param: Tensor, grads: Tensor, **options: Any) -> Tensor:
        """The parameter after a step with each row of the gradients."""
        optimizer = getattr(torch.optim, name)([param], **options)
        after = []
        for grad in grads:
            param.grad = grad
            optimizer.step()
            after.append(param.clone())
        # Muon iterates in bf16, so its results are good to no more than that.
        return torch.stack(after).to(torch.bfloat16 if name == "Muon" else param.dtype)

    return Op(name, path, FULL, **defaults)


def calls(draw: Draws) -> Iterator[Call]:
    # RAdam changes its rule at the sixth step.
    start = {"param": draw.real(2, 2).detach(), "grads": draw.real(7, 2, 2).detach(), "lr": 0.1}
    for name, (plain, *changes) in OPTIONS.items():
        op = optimizer_op(name, **start, **plain, weight_decay=0.0, maximize=False)
        # NAdam keeps a product of its momenta in f32, whatever the parameter's dtype.
        yield op().only(F32 if name == "NAdam" else FULL)
        for change in changes:
            yield op(**change, weight_decay=0.1, maximize=True).only(F32)
        yield op.refuses(lr=-1.0)
    yield from muon(draw)
    yield from quasi_newton(draw)
    yield from clipping(draw)


def muon(draw: Draws) -> Iterator[Call]:
    op = optimizer_op(
        "Muon",
        param=draw.weights(3, 2).detach(),
        grads=draw.real(2, 3, 2).detach(),
        lr=0.2,
        weight_decay=0.1,
        momentum=0.9,
        ns_coefficients=[3.4445, -4.775, 2.0315],
        eps=1e-7,
        ns_steps=2,
    )
    yield op(nesterov=True, adjust_lr_fn="original").only(F32).natively()
    yield op(nesterov=False, adjust_lr_fn="match_rms_adamw").only(F32).natively()


def lbfgs(param: Tensor, matrix: Tensor, target: Tensor, steps: int, **options: Any) -> Tensor:
    """The parameter after each step on a smooth convex loss."""
    optimizer = torch.optim.LBFGS([param.requires_grad_()], **options)

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        loss = (matrix @ param).logsumexp(0) + (param - target).square().mean()
        loss.backward()
        return loss

    after = []
    for _ in range(steps):
        optimizer.step(evaluate)
        after.append(param.detach().clone())
    return torch.stack(after)


def searched_lbfgs(**args: Any) -> Tensor:
    return lbfgs(steps=1, line_search_fn="strong_wolfe", **args)[0].float()


def quasi_newton(draw: Draws) -> Iterator[Call]:
    problem = {
        "param": draw.real(3).detach(),
        "matrix": draw.real(4, 3).detach(),
        "target": draw.real(3).detach(),
        "tolerance_grad": 1e-7,
        "tolerance_change": 1e-9,
        "history_size": 2,
    }
    yield Op("LBFGS", lbfgs, F64)(**problem, lr=0.5, steps=2, max_iter=3, max_eval=4)
    yield Op("LBFGS.strong_wolfe", searched_lbfgs, F64)(**problem, lr=1.0, max_iter=4, max_eval=20)


def holders_of(grads: list[Tensor]) -> list[Tensor]:
    holders = [torch.zeros_like(grad) for grad in grads]
    for holder, grad in zip(holders, grads, strict=True):
        holder.grad = grad
    return holders


def clip_norm(grads: list[Tensor], max_norm: float, norm_type: float) -> list[Tensor]:
    return [torch.nn.utils.clip_grad_norm_(holders_of(grads), max_norm, norm_type), *grads]


def clip_values(grads: list[Tensor], clip_value: float) -> list[Tensor]:
    torch.nn.utils.clip_grad_value_(holders_of(grads), clip_value)
    return grads


def clipping(draw: Draws) -> Iterator[Call]:
    grads = [draw.real(2, 2).detach(), draw.real(3).detach()]
    by_norm = Op("clip_grad_norm", clip_norm, FULL, grads=grads)
    yield by_norm(max_norm=1.0, norm_type=2.0)
    yield by_norm(max_norm=0.5, norm_type=INF)
    yield by_norm(max_norm=100.0, norm_type=1.0)
    yield Op("clip_grad_value", clip_values, FULL)(grads=grads, clip_value=0.75)
