"""Layers: their outputs, the gradients of their weights, and their buffers after a call."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn, tensor

from .call import FLOATS, FULL, Call, DTypes, Layer
from .draws import Draws


def draw_state(draw: Draws, module: nn.Module) -> dict[str, Tensor]:
    state = {name: draw.weights(*weight.shape) for name, weight in module.named_parameters()}
    for name, buffer in module.named_buffers():
        is_count = not buffer.is_floating_point()
        state[name] = tensor(3) if is_count else draw.positive(*buffer.shape).detach()
    return state


def flattened(found: Any) -> list[Tensor]:
    if isinstance(found, tuple):
        return [output for item in found for output in flattened(item)]
    return [] if found is None else [found]


class LayerOp:
    """Makes calls of one layer, whose state is drawn once."""

    def __init__(self, draw: Draws, name: str, dtypes: DTypes = FLOATS, /, **init: Any) -> None:
        self.name = name
        self.dtypes = dtypes
        self.init = init
        self.module = getattr(nn, name)(**init)
        self.state = draw_state(draw, self.module)

    def __call__(self, training: bool = True, **args: Any) -> Call:
        def forward(state: dict[str, Tensor], **args: Any) -> list[Tensor]:
            if "h_0" in args:
                hidden, cell = args.pop("h_0"), args.pop("c_0")
                args["hx"] = None if hidden is None else (hidden, cell)
            # Not every layer calls its first argument `input`.
            first = (args.pop("input"),) if "input" in args else ()
            self.module.train(training)
            return flattened(torch.func.functional_call(self.module, state, first, args))

        return Call(self.name, forward, args, self.dtypes, Layer(self.init, self.state, training))


def calls(draw: Draws) -> Iterator[Call]:
    for bias in [True, False]:
        linear = LayerOp(draw, "Linear", in_features=3, out_features=2, bias=bias)
        yield linear(input=draw.real(2, 3))
    table = LayerOp(draw, "Embedding", num_embeddings=4, embedding_dim=2, padding_idx=1)
    yield table(input=tensor([[1, 3, 3]]))
    yield LayerOp(draw, "PReLU", num_parameters=3)(input=draw.real(2, 3))
    yield from convolutions(draw)
    yield from norms(draw)
    yield from recurrent(draw)
    yield from attention(draw)


def convolutions(draw: Draws) -> Iterator[Call]:
    for rank, mode in [(1, "circular"), (2, "reflect"), (3, "zeros")]:
        ones, twos = [1] * rank, [2] * rank
        x = draw.real(1, 2, *twos)
        init = {"in_channels": 2, "kernel_size": twos, "stride": twos, "padding": ones}
        init |= {"dilation": ones, "bias": True}
        conv = LayerOp(draw, f"Conv{rank}d", **init, out_channels=2, groups=2, padding_mode=mode)
        yield conv(input=x)
        name = f"ConvTranspose{rank}d"
        yield LayerOp(draw, name, **init, out_channels=1, groups=1, output_padding=ones)(input=x)


def norms(draw: Draws) -> Iterator[Call]:
    init = {"num_features": 2, "eps": 1e-3, "affine": True, "track_running_stats": True}
    for rank, extent in [(1, [3]), (2, [1, 3]), (3, [1, 3, 1])]:
        x = draw.real(2, 2, *extent)
        for kind in ["BatchNorm", "InstanceNorm"]:
            norm = LayerOp(draw, f"{kind}{rank}d", **init, momentum=0.2)
            yield norm(input=x)
            if rank == 2:
                yield norm(input=x, training=False)
    yield LayerOp(draw, "BatchNorm1d", **init, momentum=None)(input=draw.real(3, 2))
    x = draw.real(2, 4)
    yield LayerOp(draw, "GroupNorm", num_groups=1, num_channels=4, eps=1e-3, affine=True)(input=x)
    rows = {"normalized_shape": [4], "eps": 1e-3, "elementwise_affine": True}
    yield LayerOp(draw, "LayerNorm", **rows, bias=False)(input=x)
    yield LayerOp(draw, "RMSNorm", **rows)(input=x)


def recurrent(draw: Draws) -> Iterator[Call]:
    sizes = {"input_size": 2, "hidden_size": 2}
    step, steps = draw.real(1, 2), draw.real(3, 1, 2)
    kinds: dict[str, dict[str, str]] = {"RNN": {"nonlinearity": "tanh"}, "GRU": {}, "LSTM": {}}
    for kind, own in kinds.items():
        names = ["h_0", "c_0"] if kind == "LSTM" else ["hx"]
        cell = LayerOp(draw, f"{kind}Cell", **sizes, **own, bias=True)
        start: dict[str, Any] = {name: draw.real(1, 2) for name in names}
        yield cell(input=step, **start)
        flat = {"num_layers": 1, "batch_first": False, "bidirectional": False, "bias": True}
        start = {name: draw.real(1, 1, 2) for name in names}
        yield LayerOp(draw, kind, **sizes, **own, **flat)(input=steps, **start)
        deep = {"num_layers": 2, "batch_first": True, "bidirectional": True, "bias": False}
        start = dict.fromkeys(names)
        yield LayerOp(draw, kind, **sizes, **own, **deep)(input=draw.real(1, 3, 2), **start)
    yield LayerOp(draw, "RNNCell", **sizes, nonlinearity="relu", bias=False)(input=step, hx=None)


def attention(draw: Draws) -> Iterator[Call]:
    x, memory = draw.real(1, 2, 4), draw.real(1, 3, 4)
    causal, padding = tensor([[False, True], [False, False]]), tensor([[False, False, True]])
    heads = {"embed_dim": 4, "num_heads": 2, "bias": True, "batch_first": True}
    own = LayerOp(draw, "MultiheadAttention", **heads, kdim=4, vdim=4)
    masks: dict[str, Any] = {"attn_mask": causal, "key_padding_mask": None}
    yield own(query=x, key=x, value=x, **masks, need_weights=False, average_attn_weights=True)
    cross = LayerOp(draw, "MultiheadAttention", **heads, kdim=4, vdim=1)
    masks = {"attn_mask": None, "key_padding_mask": padding, "average_attn_weights": False}
    yield cross(query=x, key=memory, value=draw.real(1, 3, 1), **masks, need_weights=True)

    block = {"d_model": 4, "nhead": 2, "dim_feedforward": 2, "dropout": 0.0}
    block |= {"layer_norm_eps": 1e-3, "batch_first": True}
    before = {"activation": "gelu", "norm_first": True, "bias": True}
    after = {"activation": "relu", "norm_first": False, "bias": False}
    encoder = LayerOp(draw, "TransformerEncoderLayer", FULL, **block, **before)
    yield encoder(src=memory, src_mask=None, src_key_padding_mask=padding)
    decoder = LayerOp(draw, "TransformerDecoderLayer", FULL, **block, **after)
    masks = {"tgt_mask": causal, "tgt_key_padding_mask": None}
    masks |= {"memory_mask": None, "memory_key_padding_mask": padding}
    yield decoder(tgt=x, memory=memory, **masks)
