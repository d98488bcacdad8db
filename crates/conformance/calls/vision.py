"""Convolution, pooling, norms, padding and resampling."""

from collections.abc import Iterator

import torch.nn.functional as F

from .call import FLOATS, FULL, Call, Op, torch_op
from .draws import INF, NAN, Draws, floats, tracked

# For each rank, the sizes of an input past its batch and its channels.
EXTENTS = {1: [7], 2: [4, 3], 3: [2, 3, 2]}


def calls(draw: Draws) -> Iterator[Call]:
    for rank in EXTENTS:
        yield from convolutions(draw, rank)
        yield from pools(draw, rank)
    yield from odd_windows(draw)
    yield from norms(draw)
    yield from rearrangements(draw)
    yield from resampling(draw)


def convolutions(draw: Draws, rank: int) -> Iterator[Call]:
    x, bias = draw.real(1, 2, *EXTENTS[rank]), draw.real(2)
    zeros, ones, twos = [0] * rank, [1] * rank, [2] * rank
    full, depthwise = draw.weights(2, 2, *twos), draw.weights(2, 1, *twos)
    plain = {"input": x, "weight": full, "bias": bias, "stride": ones, "dilation": ones}
    conv = torch_op(f"conv{rank}d", **plain, padding=zeros, groups=1)
    yield conv(stride=twos, padding=ones)
    yield conv(weight=depthwise, bias=None, groups=2, dilation=twos, padding=ones)
    yield conv.refuses(weight=depthwise)
    yield torch_op(f"conv{rank}d.same", **plain)(padding="same", groups=1)
    transposed = torch_op(f"conv_transpose{rank}d", **plain, padding=ones, groups=1)
    yield transposed(stride=twos, output_padding=[1, *zeros[1:]])
    yield transposed(weight=depthwise, groups=2, dilation=twos, output_padding=zeros)


def pools(draw: Draws, rank: int) -> Iterator[Call]:
    x = draw.real(1, 2, *EXTENTS[rank])
    zeros, ones, twos = [0] * rank, [1] * rank, [2] * rank
    window = {"input": x, "kernel_size": twos, "stride": twos, "padding": zeros, "ceil_mode": False}
    greatest = torch_op(f"max_pool{rank}d", **window, dilation=ones)
    yield greatest(ceil_mode=True)
    yield greatest(stride=ones, padding=ones, dilation=[*ones[1:], 2] if rank < 3 else ones)
    yield greatest.refuses(padding=twos)
    # PyTorch has no mean of halves in three dimensions.
    dtypes = FLOATS if rank < 3 else FULL
    divisor = {"divisor_override": None} if rank > 1 else {}
    mean = torch_op(f"avg_pool{rank}d", dtypes, **window, **divisor)
    yield mean(padding=ones, count_include_pad=False)
    yield mean(padding=ones, count_include_pad=True, ceil_mode=True)
    sizes = [3, 2, 1][:rank]
    yield torch_op(f"adaptive_avg_pool{rank}d", dtypes)(input=x, output_size=sizes)
    if rank < 3:
        yield torch_op(f"adaptive_max_pool{rank}d")(input=x, output_size=sizes)


def odd_windows(draw: Draws) -> Iterator[Call]:
    x = draw.real(1, 1, 3, 4)
    window = {"kernel_size": [2, 2], "stride": [1, 2], "padding": [0, 0]}
    located = Op("max_pool2d.indices", F.max_pool2d_with_indices, **window, dilation=[1, 1])
    yield located(input=x, ceil_mode=False)
    yield located(input=tracked([[[1, 1], [1, 1]]]), ceil_mode=False)
    yield located(input=floats([[[1, NAN, -INF, -INF], [2, 3, -INF, -INF]]]), ceil_mode=False)
    mean = torch_op("avg_pool2d", **window, ceil_mode=False, count_include_pad=True)
    yield mean(input=x, divisor_override=3)
    yield Op("unfold.im2col", F.unfold, **window)(input=x, dilation=[2, 1], padding=[1, 0])
    conv = torch_op("conv2d", bias=None, stride=[1, 1], dilation=[1, 1], groups=1)
    yield conv(input=draw.real(2, 1, 3, 3), weight=draw.weights(3, 1, 3, 3), padding=[1, 1])
    yield conv(input=draw.real(3, 2, 2), weight=draw.weights(2, 3, 1, 1), padding=[0, 0])
    yield conv.refuses(input=x, weight=draw.weights(1, 1, 4, 4), padding=[0, 0])


def norms(draw: Draws) -> Iterator[Call]:
    x, weight, bias = draw.real(2, 2, 3), draw.positive(2), draw.real(2)
    affine = {"input": x, "weight": weight, "bias": bias, "eps": 1e-3}
    running = {"running_mean": draw.real(2).detach(), "running_var": draw.positive(2).detach()}
    batch = torch_op("batch_norm", **affine, **running, momentum=0.1)
    yield batch(training=True)
    yield batch(training=False)
    yield batch.refuses(input=draw.real(1, 2), training=True)
    instance = torch_op("instance_norm", **affine, **running, momentum=0.1)
    yield instance(use_input_stats=True, running_mean=None, running_var=None)
    yield instance(use_input_stats=False)
    group = torch_op("group_norm", **affine)
    yield group(num_groups=1)
    yield group(num_groups=2, weight=None, bias=None)
    yield group.refuses(num_groups=3)
    layer = torch_op("layer_norm", input=x, weight=None, bias=None, eps=1e-5)
    yield layer(normalized_shape=[3], weight=draw.positive(3), bias=draw.real(3))
    yield layer(normalized_shape=[2, 3])
    yield layer(input=floats([[5, 5, 5]]), normalized_shape=[3])
    yield layer.refuses(normalized_shape=[2])
    yield torch_op("rms_norm")(input=x, normalized_shape=[3], weight=draw.positive(3), eps=1e-6)
    yield torch_op("rms_norm")(input=x, normalized_shape=[2, 3], weight=None, eps=0.1)


def rearrangements(draw: Draws) -> Iterator[Call]:
    pad = torch_op("pad", input=draw.real(1, 2, 3), value=None)
    yield pad(pad=[2, -1, 0, 1], mode="constant", value=1.5)
    for mode in ["reflect", "replicate", "circular"]:
        yield pad(pad=[2, 1, 1, 0], mode=mode)
    yield pad.refuses(pad=[3, 0], mode="reflect")
    x = draw.real(1, 4, 1, 2)
    yield torch_op("pixel_shuffle")(input=x, upscale_factor=2)
    yield torch_op("pixel_shuffle").refuses(input=x, upscale_factor=3)
    yield torch_op("pixel_unshuffle")(input=draw.real(1, 2, 4), downscale_factor=2)


def resampling(draw: Draws) -> Iterator[Call]:
    image = draw.real(1, 1, 3, 4)
    resize = torch_op("interpolate", input=image, size=[5, 3], align_corners=None)
    for mode in ["bilinear", "bicubic"]:
        yield resize(mode=mode, align_corners=False)
        yield resize(mode=mode, align_corners=True)
    for mode in ["nearest", "nearest-exact", "area"]:
        yield resize(mode=mode)
    yield resize(input=draw.real(1, 2, 3), size=[5], mode="linear")
    yield resize(input=draw.real(1, 1, 2, 2, 2), size=[3, 1, 2], mode="trilinear")
    yield resize.refuses(mode="linear")
    scale = torch_op("interpolate.scale_factor", input=image, align_corners=None)
    yield scale(scale_factor=[1.5, 0.7], mode="bilinear")
    yield scale(scale_factor=[2.0, 0.5], mode="nearest")

    grid = draw.real(1, 2, 2, 2, low=-1.4, high=1.4)
    sample = torch_op("grid_sample", FULL, input=image, grid=grid, align_corners=False)
    for padding in ["zeros", "border", "reflection"]:
        yield sample(mode="bilinear", padding_mode=padding)
    yield sample(mode="nearest", padding_mode="zeros", align_corners=True)
    yield sample(mode="bicubic", padding_mode="border", align_corners=True)
