"""Seeded inputs. They come from Python's generator, so that every machine draws the same."""

import math
from random import Random
from typing import Any

import torch
from torch import Tensor

INF = math.inf
NAN = math.nan


def floats(values: Any) -> Tensor:
    """Given values, which take the call's dtype and get no gradient."""
    return torch.tensor(values, dtype=torch.float64)


def tracked(values: Any) -> Tensor:
    """Given values, or those of a tensor, which take the call's dtype and get a gradient."""
    return torch.as_tensor(values, dtype=torch.float64).detach().clone().requires_grad_()


class Draws:
    def __init__(self, seed: str) -> None:
        self.random = Random(seed)

    def real(self, *shape: int, low: float = -2, high: float = 2) -> Tensor:
        """One value from the middle of each equal part of the range, so that no two tie."""
        count = math.prod(shape)
        parts = self.random.sample(range(count), count)
        shares = [(part + self.random.uniform(0.2, 0.8)) / count for part in parts]
        return tracked(floats([low + (high - low) * share for share in shares]).reshape(shape))

    def positive(self, *shape: int) -> Tensor:
        return self.real(*shape, low=0.5, high=3)

    def unit(self, *shape: int) -> Tensor:
        return self.real(*shape, low=0.05, high=0.95)

    def weights(self, *shape: int) -> Tensor:
        return self.real(*shape, low=-0.7, high=0.7)

    def whole(self, *shape: int, low: int = -9, high: int = 9) -> Tensor:
        """Whole numbers, with both ends, which take the call's dtype."""
        values = [self.random.randint(low, high) for _ in range(math.prod(shape))]
        return floats(values).reshape(shape)

    def indices(self, *shape: int, size: int) -> Tensor:
        return self.whole(*shape, low=0, high=size - 1).long()

    def mask(self, *shape: int) -> Tensor:
        """As many true as false."""
        return self.real(*shape) > 0

    def simplex(self, *shape: int) -> Tensor:
        """Rows that sum to 1."""
        values = self.positive(*shape)
        return tracked(values / values.sum(-1, keepdim=True))

    def invertible(self, *shape: int) -> Tensor:
        """Square matrices with a heavy diagonal, which bounds their condition."""
        return tracked(self.weights(*shape) + 2 * torch.eye(shape[-1]))

    def definite(self, *shape: int) -> Tensor:
        """Symmetric positive definite matrices, with eigenvalues that lie well apart."""
        noise = self.real(*shape, low=-0.15, high=0.15)
        return tracked(noise + noise.mT + torch.diag(1 + 1.5 * torch.arange(shape[-1])))
