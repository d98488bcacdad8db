"""Distributions: the density, the entropy and the divergence of each family."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, distributions

from .call import F32, FULL, Call, Op
from .draws import Draws, floats, tracked

Parameters = dict[str, Tensor | None]


def build(family: str, prefix: str, args: dict[str, Any]) -> Any:
    own = {name.removeprefix(prefix): args[name] for name in args if name.startswith(prefix)}
    if own.get("scale_tril") is not None:
        own["scale_tril"] = own["scale_tril"].tril()
    return getattr(distributions, family)(**own)


def family_calls(
    family: str, p: Parameters, q: Parameters, inside: Tensor, outside: Tensor | None = None
) -> Iterator[Call]:
    """`p` and `q` are two members of the family. `inside` is in their support."""

    def log_prob(value: Tensor, **args: Any) -> Tensor:
        return build(family, "", args).log_prob(value)

    def entropy(**args: Any) -> Tensor:
        return build(family, "", args).entropy()

    def divergence(**args: Any) -> Tensor:
        return distributions.kl_divergence(build(family, "p_", args), build(family, "q_", args))

    density = Op(f"{family}.log_prob", log_prob, FULL)
    yield density(**p, value=inside)
    yield density(**q, value=inside)
    if outside is not None:
        yield density.refuses(**p, value=outside)
    # These gradients hold the slope of digamma, which PyTorch has to only nine digits.
    dtypes = F32 if family in {"Beta", "Dirichlet", "Gamma"} else FULL
    if family != "Poisson":
        yield Op(f"{family}.entropy", entropy, dtypes)(**p)
    both = {f"p_{name}": p[name] for name in p} | {f"q_{name}": q[name] for name in q}
    yield Op(f"{family}.kl", divergence, dtypes)(**both)


def calls(draw: Draws) -> Iterator[Call]:
    yield from continuous(draw)
    yield from discrete(draw)


def continuous(draw: Draws) -> Iterator[Call]:
    def positive(*names: str) -> Parameters:
        return {name: draw.positive(3) for name in names}

    for family in ["Laplace", "Normal"]:
        p = {"loc": draw.real(2, 1)} | positive("scale")
        q = {"loc": draw.real()} | positive("scale")
        yield from family_calls(family, p, q, draw.real(3))
    normal = Op("Normal.entropy", lambda **args: build("Normal", "", args).entropy())
    yield normal.refuses(loc=floats(0), scale=floats(-1))

    p, q = (positive("concentration1", "concentration0") for _ in range(2))
    yield from family_calls("Beta", p, q, draw.unit(3), floats(1.5))
    p, q = (positive("concentration", "rate") for _ in range(2))
    yield from family_calls("Gamma", p, q, draw.positive(2, 1), floats(-1))
    p, q = (positive("concentration") for _ in range(2))
    yield from family_calls("Dirichlet", p, q, draw.simplex(2, 3), floats([0.5, 0.5, 0.5]))
    p = {"low": draw.real(3, high=-1), "high": draw.real(3, low=1)}
    q = {"low": tracked(-3), "high": tracked(4)}
    yield from family_calls("Uniform", p, q, draw.weights(3).detach(), floats(9))
    p = {"loc": draw.real(2), "covariance_matrix": draw.definite(2, 2), "scale_tril": None}
    q = {"loc": draw.real(2), "covariance_matrix": None, "scale_tril": draw.invertible(2, 2)}
    yield from family_calls("MultivariateNormal", p, q, draw.real(3, 2))


def discrete(draw: Draws) -> Iterator[Call]:
    p: Parameters = {"probs": draw.unit(3), "logits": None}
    q: Parameters = {"probs": None, "logits": draw.real(3)}
    yield from family_calls("Bernoulli", p, q, floats([[0], [1]]), floats(0.5))
    yield from family_calls("Categorical", p, q, torch.tensor([2, 0]), torch.tensor(3))
    p, q = {"rate": draw.positive(3)}, {"rate": draw.positive(3)}
    yield from family_calls("Poisson", p, q, floats([0, 1, 7]), floats(-1))
