"""Ops on each element alone."""

from collections.abc import Iterator

import torch

from .call import F32, INTEGERS, SIGNED, Call, Op, torch_op
from .draws import INF, NAN, Draws, floats, tracked

EDGES = floats([0, 1, -1, 0.5, -2.5, 30, -100, INF, -INF, NAN])
# Each pair of these columns is an edge of some binary op.
LEFT_EDGES = floats([0, 0, 1, -3, -3, INF, INF, -INF, NAN, 2, 2])
RIGHT_EDGES = floats([0, -2, 0, 2, 0.5, INF, -INF, 3, 1, NAN, INF])
# Where some activation has a corner, and so a gradient by convention.
CORNERS = tracked([-3, -1, 0, 1, 3, 6])
TINY = floats([1e-20, -3e-9, 2e-5])

ON_ALL_REALS = """abs asinh atan ceil cos cosh erf exp exp2 expm1 floor frac hardsigmoid hardswish
    isfinite isinf isnan logical_not logsigmoid mish neg relu relu6 round selu sigmoid sign silu sin
    sinh softsign square tanh trunc"""


def calls(draw: Draws) -> Iterator[Call]:
    yield from unary(draw)
    yield from activations(draw)
    yield from arithmetic(draw)
    yield from with_numbers(draw)
    yield from logic(draw)
    yield from selections(draw)


def unary(draw: Draws) -> Iterator[Call]:
    domains = {
        ON_ALL_REALS: draw.real(2, 3, low=-4, high=4),
        "acos asin atanh tan": draw.real(2, 3, low=-0.95, high=0.95),
        "log log10 log1p log2 reciprocal rsqrt sqrt": draw.positive(2, 3),
        "acosh": draw.real(2, 3, low=1.1, high=5),
    }
    for names, inside in domains.items():
        for name in names.split():
            yield torch_op(name)(input=inside)
            yield torch_op(name)(input=EDGES)
    for name in ["abs", "hardsigmoid", "hardswish", "relu", "relu6", "selu"]:
        yield torch_op(name)(input=CORNERS)
    for name in ["asin", "asinh", "atan", "atanh", "erf", "expm1", "log1p", "sinh", "tanh"]:
        yield torch_op(name, F32)(input=TINY).to_every_digit()
    yield torch_op("sigmoid", F32)(input=floats([-20, -60])).to_every_digit()
    integers = draw.whole(5)
    for name in ["abs", "exp", "floor", "neg", "relu", "sign", "square"]:
        yield torch_op(name, SIGNED)(input=integers)


def activations(draw: Draws) -> Iterator[Call]:
    x = draw.real(2, 4, low=-4, high=4)
    for op in [
        # PyTorch's gradient rounds `alpha` to f32, which holds this one exactly.
        torch_op("celu", alpha=0.75),
        torch_op("elu", alpha=1.3),
        torch_op("gelu", approximate="none"),
        torch_op("hardtanh", min_val=-1.0, max_val=3.0),
        torch_op("leaky_relu", negative_slope=0.2),
        torch_op("softplus", beta=2.0, threshold=5.0),
    ]:
        yield op(input=x)
        yield op(input=CORNERS)
    yield torch_op("gelu")(input=x, approximate="tanh")
    yield torch_op("softplus")(input=EDGES, beta=1.0, threshold=20.0)
    yield torch_op("hardtanh").refuses(input=x, min_val=1.0, max_val=-1.0)
    yield torch_op("glu")(input=x, dim=-1)
    yield torch_op("glu").refuses(input=draw.real(3), dim=0)
    prelu = torch_op("prelu", input=x)
    yield prelu(weight=draw.unit(4))
    yield prelu(weight=draw.unit(1))
    yield prelu.refuses(weight=draw.unit(3))


def arithmetic(draw: Draws) -> Iterator[Call]:
    column, row = draw.real(2, 1), draw.positive(3)
    divide = torch_op("div", rounding_mode=None)
    add = torch_op("add", alpha=1)
    names = ["atan2", "fmod", "logaddexp", "maximum", "minimum", "mul", "remainder"]
    for op in [add, torch_op("sub", alpha=2), divide, *map(torch_op, names)]:
        yield op(input=column, other=row)
        yield op(input=LEFT_EDGES, other=RIGHT_EDGES)
    yield add.refuses(input=draw.real(2), other=row)
    yield add(input=floats([]).reshape(0, 1), other=row)

    dividends, divisors = floats([7, -7, 7, -7, 0]), floats([2, 2, -2, -2, 5])
    for op in [divide, *map(torch_op, ["fmod", "mul", "remainder"])]:
        yield op(input=dividends, other=divisors).only(SIGNED)
    for mode in ["floor", "trunc"]:
        yield divide(input=dividends, other=divisors, rounding_mode=mode).only(SIGNED)
        yield divide(input=column, other=row, rounding_mode=mode)
    for name in ["maximum", "minimum"]:
        yield torch_op(name)(input=tracked([1, 2, 3]), other=tracked([3, 2, 1]))

    # Promotion: by kind, then by width, and a tensor of no dimensions counts for less.
    yield add(input=column, other=draw.indices(3, size=9))
    yield add(input=column, other=row.detach().half()).only((torch.bfloat16,))
    yield add(input=draw.mask(3), other=draw.whole(3)).only(SIGNED)
    yield add(input=row.detach().half(), other=floats(0.25))
    yield add(input=floats([200, 3]), other=floats([100, 4])).only((torch.uint8,))

    power = torch_op("pow")
    yield power(input=row, exponent=column)
    yield power(input=LEFT_EDGES, exponent=RIGHT_EDGES)
    yield power(input=floats([2, -3, 0]), exponent=floats([10, 3, 0])).only(SIGNED)
    x = draw.real(2, 3)
    for name in ["addcdiv", "addcmul"]:
        yield torch_op(name)(input=x, tensor1=column, tensor2=row, value=-0.5)
    yield torch_op("lerp")(input=column, end=row, weight=draw.unit(2, 3))
    yield torch_op("lerp.scalar")(input=column, end=row, weight=1.25)


def with_numbers(draw: Draws) -> Iterator[Call]:
    x, integers = draw.real(2, 3), draw.whole(4)
    for op in [
        torch_op("add.scalar", alpha=3),
        torch_op("sub.scalar", alpha=1),
        torch_op("rsub.scalar"),
        torch_op("mul.scalar"),
        torch_op("div.scalar", rounding_mode=None),
        torch_op("remainder.scalar"),
    ]:
        yield op(input=x, other=-0.75)
        yield op(input=integers, other=4).only(SIGNED)
    yield torch_op("mul.scalar", SIGNED)(input=integers, other=0.5)
    power = torch_op("pow.scalar")
    yield power(input=draw.positive(2, 3), exponent=1.7)
    for exponent in [0, 2, 3]:
        yield power(input=CORNERS, exponent=exponent)
    yield power.refuses(input=integers, exponent=-1).only(SIGNED)
    yield torch_op("pow.scalar_base")(self=2.5, exponent=x)


def logic(draw: Draws) -> Iterator[Call]:
    column, row = floats([[0], [1], [NAN]]), floats([1, 0, -INF, NAN])
    for name in ["eq", "ge", "gt", "le", "lt", "ne"]:
        yield torch_op(name)(input=column, other=row)
        yield torch_op(f"{name}.scalar")(input=EDGES, other=0.5)
    yield torch_op("lt.scalar", SIGNED)(input=floats([1, 2, 3]), other=2.5)
    left, right = draw.whole(2, 1, low=0, high=99), draw.whole(3, low=0, high=99)
    for name in ["and", "or", "xor"]:
        yield torch_op(f"logical_{name}")(input=column, other=row)
        yield torch_op(f"bitwise_{name}", (*INTEGERS, torch.bool))(input=left, other=right)
    yield torch_op("bitwise_and").refuses(input=column, other=row)
    yield torch_op("bitwise_not", (*INTEGERS, torch.bool))(input=floats([0, 1, 77]))
    close = torch_op("isclose", rtol=0.1, atol=0.01, equal_nan=False)
    yield close(input=floats([1, 1, 0, INF, NAN]), other=floats([1.05, 1.5, 0.005, INF, NAN]))
    yield close(input=LEFT_EDGES, other=LEFT_EDGES, equal_nan=True)


def selections(draw: Draws) -> Iterator[Call]:
    x, mask = draw.real(2, 3), draw.mask(3)
    clamp = torch_op("clamp", min=None, max=None)
    yield clamp(input=x, min=-1.0, max=0.5)
    yield clamp(input=CORNERS, min=0)
    yield clamp(input=EDGES, max=1.0)
    yield clamp(input=x, min=1.0, max=-1.0)
    between = torch_op("clamp.tensor", input=x, min=None, max=None)
    yield between(min=draw.real(3, high=-0.1), max=draw.real(2, 1, low=0.1))
    yield between(max=draw.real(3))
    yield torch_op("where")(condition=mask, input=x, other=draw.real(2, 1))
    yield torch_op("where").refuses(condition=draw.mask(4), input=x, other=x)
    yield torch_op("masked_fill")(input=x, mask=mask, value=-INF)
    finite = torch_op("nan_to_num", input=EDGES, nan=0.0, posinf=None, neginf=None)
    yield finite().natively()
    yield finite(nan=7.0, posinf=8.0, neginf=-9.0)

    convert = Op("to", lambda input, dtype: input.to(dtype))
    yield convert(input=x, dtype=torch.bfloat16)
    yield convert(input=floats([65504, 65520, 1e-8, NAN]), dtype=torch.float16).only(F32)
    yield convert(input=floats([2.9, -2.9, 0.5]), dtype=torch.int32)
    yield convert(input=EDGES, dtype=torch.bool)
    yield convert(input=floats([-1, 256, 300]), dtype=torch.uint8).only(SIGNED)
