"""Schedules: the rate at the start and after each step."""

import inspect
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Adam, lr_scheduler

from .call import F64, Call, Op
from .draws import Draws, floats

STEP = {"step_size": 3, "gamma": 0.5}
LINEAR = {"start_factor": 0.25, "end_factor": 1.0, "total_iters": 4}
COSINE = {"T_max": 5, "eta_min": 0.01}


def build(name: str, optimizer: Adam, options: dict[str, Any]) -> Any:
    """The scheduler of that name, with those of the options that it takes."""
    scheduler = getattr(lr_scheduler, name)
    taken = inspect.signature(scheduler).parameters
    own = {key: value for key, value in options.items() if key in taken}
    if "schedulers" in own:
        own["schedulers"] = [build(part, optimizer, options) for part in own["schedulers"]]
    return scheduler(optimizer=optimizer, **own)


def history(name: str, lr: float = 1.0, steps: int = 0, **options: Any) -> list[Tensor]:
    """The rates, and the momenta if the schedule moves them."""
    optimizer = Adam([torch.zeros(1)], lr=lr)
    scheduler = build(name, optimizer, options)
    group = optimizer.param_groups[0]
    rates, momenta = [group["lr"]], [group["betas"][0]]
    for metric in options.get("metrics", [None] * steps):
        if metric is None:
            scheduler.step()
        else:
            scheduler.step(metric)
        rates.append(group["lr"])
        momenta.append(group["betas"][0])
    return [floats(rates), floats(momenta)] if options.get("cycle_momentum") else [floats(rates)]


def schedule(name: str, /, **defaults: Any) -> Op:
    return Op(name, partial(history, name), F64, **defaults)


def calls(draw: Draws) -> Iterator[Call]:
    run = {"lr": 0.1, "steps": 12}
    yield schedule("StepLR")(**run, **STEP)
    yield schedule("MultiStepLR")(**run, milestones=[2, 5, 5], gamma=0.3)
    yield schedule("ExponentialLR")(**run, gamma=0.8)
    yield schedule("LinearLR")(**run, **LINEAR)
    yield schedule("CosineAnnealingLR")(**run, **COSINE)
    for growth in [1, 2]:
        yield schedule("CosineAnnealingWarmRestarts")(**run, T_0=3, T_mult=growth, eta_min=0.01)
    in_turn = schedule("SequentialLR", **run, schedulers=["LinearLR", "CosineAnnealingLR"])
    yield in_turn(**LINEAR, **COSINE, milestones=[4])
    yield schedule("ChainedScheduler")(**run, **LINEAR, **STEP, schedulers=["LinearLR", "StepLR"])

    cycle = schedule(
        "OneCycleLR",
        max_lr=0.5,
        total_steps=12,
        steps=11,
        pct_start=0.3,
        base_momentum=0.8,
        max_momentum=0.95,
        div_factor=10.0,
        final_div_factor=100.0,
    )
    yield cycle(anneal_strategy="cos", cycle_momentum=True, three_phase=False)
    yield cycle(anneal_strategy="linear", cycle_momentum=False, three_phase=True)

    metrics = [round(metric, 2) for metric in draw.positive(12).tolist()]
    plateau = schedule("ReduceLROnPlateau", lr=0.1, metrics=metrics, factor=0.5, eps=1e-8)
    yield plateau(mode="min", patience=1, threshold=0.1, threshold_mode="rel", cooldown=0, min_lr=0)
    yield plateau(
        mode="max", patience=0, threshold=0.3, threshold_mode="abs", cooldown=2, min_lr=0.02
    )
