"""Per-sample gradients beside `torch.vmap`'s: `per_sample.py PATH/TO/bench_compile [--compile]`.

Each time is the least of 20. With `--compile`, PyTorch gets the better of eager and compiled.
"""

import json
import subprocess
import sys
import timeit
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn import functional


class Mean(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(1)


def convolution(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3), nn.ReLU(), nn.MaxPool2d(2))


BLOCK = nn.TransformerEncoderLayer(64, 4, 256, dropout=0.0, batch_first=True)
MODELS = {
    "mlp": ([nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10)], (64, 784)),
    "cnn": (
        [convolution(1, 16), convolution(16, 32), nn.Flatten(), nn.Linear(800, 10)],
        (64, 1, 28, 28),
    ),
    "transformer": ([BLOCK, Mean(), nn.Linear(64, 10)], (64, 32, 64)),
}


def torch_ms(name: str, compiles: bool) -> float:
    layers, shape = MODELS[name]
    model = nn.Sequential(*layers)
    weights = {key: value.detach() for key, value in model.named_parameters()}
    x, y = torch.randn(shape), torch.randint(10, shape[:1])

    def loss(weights: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(functional_call(model, weights, x[None]), y[None])

    def least(function: Callable[..., object]) -> float:
        return min(timeit.repeat(lambda: function(weights, x, y), number=1, repeat=20)) * 1e3

    each = vmap(grad(loss), (None, 0, 0))
    # The fused kernel has no rule for `vmap`, and would be called for each sample in turn.
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        return min(map(least, [each, torch.compile(each)] if compiles else [each]))


def main() -> None:
    lines = subprocess.check_output([sys.argv[1], "per-sample"], text=True).splitlines()
    for ours in map(json.loads, lines):
        peer = torch_ms(ours["model"], "--compile" in sys.argv)
        ways = [f"{w} {ours[w]:.2f} ms, {peer / ours[w]:.2f}x" for w in ("eager", "compiled")]
        print(f"{ours['model']}: PyTorch {peer:.2f} ms; {'; '.join(ways)}")


if __name__ == "__main__":
    main()
