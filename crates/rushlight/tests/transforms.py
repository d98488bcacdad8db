"""Holds the gradients that an example saved to PyTorch's: `transforms.py EXAMPLE FILE`."""

import sys

import torch
from safetensors.torch import load_file
from torch import nn
from torch.func import functional_call, grad, vmap
from torch.nn import functional


def maml(weights, x, y):
    model = nn.Sequential(
        nn.Linear(1, 40), nn.Tanh(), nn.Linear(40, 40), nn.Tanh(), nn.Linear(40, 1)
    )

    def loss(weights, x, y):
        return functional.mse_loss(functional_call(model, weights, x), y)

    def adapted_loss(weights, x, y):
        for _ in range(2):
            slopes = grad(loss)(weights, x[0], y[0])
            weights = {name: weights[name] - 0.01 * slopes[name] for name in weights}
        return loss(weights, x[1], y[1])

    return grad(lambda weights: vmap(adapted_loss, (None, 0, 0))(weights, x, y).mean())(weights)


def per_sample_gradients(weights, x, y):
    model = nn.Sequential(
        nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8 * 13 * 13, 10)
    )

    def loss(weights, x, y):
        return functional.cross_entropy(functional_call(model, weights, x[None]), y[None])

    return vmap(grad(loss), (None, 0, 0))(weights, x, y)


example, path = sys.argv[1:]
saved = load_file(path)
weights = {name: value for name, value in saved.items() if f"gradient.{name}" in saved}
expected = globals()[example](weights, saved["x"], saved["y"])
assert len(expected) >= 4
for name, gradient in expected.items():
    scale = gradient.abs().max().item()
    torch.testing.assert_close(saved[f"gradient.{name}"], gradient, rtol=0, atol=1e-4 * scale)
print(f"{len(expected)} gradients match PyTorch's")
