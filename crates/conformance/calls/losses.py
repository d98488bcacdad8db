"""Losses, embedding and attention."""

from collections.abc import Iterator
from typing import Any

import torch.nn.functional as F
from torch import Tensor, tensor

from .call import FULL, Call, Op, torch_op
from .draws import INF, Draws, floats, tracked


def calls(draw: Draws) -> Iterator[Call]:
    yield from regression(draw)
    yield from classification(draw)
    yield from margins(draw)
    yield from sequences(draw)
    yield from attention(draw)


def regression(draw: Draws) -> Iterator[Call]:
    x, target = draw.real(2, 3), draw.real(2, 3)
    counts = draw.whole(2, 3, low=0, high=4)
    gaussian = torch_op("gaussian_nll_loss", target=target, var=draw.positive(2, 3), eps=1e-6)
    poisson = torch_op("poisson_nll_loss", target=counts, eps=1e-8)
    for op in [
        torch_op("mse_loss"),
        torch_op("l1_loss"),
        torch_op("huber_loss", delta=0.8),
        torch_op("smooth_l1_loss", beta=1.5),
    ]:
        yield op(input=x, target=target, reduction="mean")
        yield op(input=x, target=target, reduction="none")
    yield torch_op("mse_loss").refuses(input=x, target=draw.real(2), reduction="sum")
    yield gaussian(input=x, full=True, reduction="mean")
    yield gaussian.refuses(input=x, var=floats([[-1] * 3] * 2), full=False, reduction="sum")
    yield poisson(input=x, log_input=True, full=False, reduction="mean")
    yield poisson(input=draw.positive(2, 3), log_input=False, full=True, reduction="none")


def classification(draw: Draws) -> Iterator[Call]:
    logits, labels, weight = draw.real(3, 4), tensor([3, 0, 1]), draw.positive(4).detach()
    plain = {"input": logits, "target": labels, "weight": None, "reduction": "mean"}
    entropy = torch_op("cross_entropy", **plain, ignore_index=-100, label_smoothing=0.0)
    likelihood = torch_op("nll_loss", **plain, ignore_index=-100)
    for op in [entropy, likelihood]:
        yield op()
        yield op(weight=weight, ignore_index=0)
        yield op(input=draw.real(1, 3, 2), target=tensor([[2, -100]]), reduction="none")
        yield op.refuses(target=tensor([4, 0, 1]))
    yield entropy(weight=weight, label_smoothing=0.2, reduction="sum")
    yield entropy(input=tracked([[500, -INF, 499]]), target=tensor([2]))
    yield entropy(input=logits.detach(), target=tensor([-100] * 3))
    shares = draw.simplex(3, 4)
    soft = torch_op("cross_entropy.probabilities", **plain)
    yield soft(target=shares, label_smoothing=0.0)
    yield soft(target=shares, weight=weight, label_smoothing=0.1, reduction="none")
    divergence = torch_op("kl_div", input=logits, log_target=False)
    yield divergence(target=shares, reduction="batchmean")
    yield divergence(target=draw.real(3, 4), log_target=True, reduction="sum")
    yield divergence(input=tracked([-1, -2]), target=floats([0, 1]), reduction="none")

    targets = draw.unit(4)
    binary = torch_op("binary_cross_entropy", target=targets, weight=None, reduction="mean")
    yield binary(input=draw.unit(4), weight=weight)
    yield binary(input=floats([0, 1, 0, 1]), target=floats([0, 0, 1, 1]), reduction="none")
    yield binary.refuses(input=floats([0.5, 1.5, 0.5, 0.5]))
    stable = torch_op("binary_cross_entropy_with_logits", target=targets, reduction="none")
    yield stable(input=draw.real(4), weight=weight, pos_weight=draw.positive(4).detach())
    yield stable(input=tracked([-90, 0, 20, 90]), weight=None, pos_weight=None)


def margins(draw: Draws) -> Iterator[Call]:
    signs = floats([1, -1, -1])
    first, second, third = draw.real(3, 2), draw.real(3, 2), draw.real(3, 2)
    scores = draw.real(3)
    cosine = torch_op("cosine_embedding_loss", input1=first, input2=second, target=signs)
    hinge = torch_op("hinge_embedding_loss", input=scores, target=signs)
    ranking = torch_op("margin_ranking_loss", input1=scores, input2=draw.real(3), target=signs)
    for op in [cosine, hinge, ranking]:
        yield op(margin=0.4, reduction="mean")
        yield op(margin=-0.3, reduction="none")
    yield torch_op("soft_margin_loss")(input=scores, target=signs, reduction="sum")
    triplet = torch_op("triplet_margin_loss", anchor=first, positive=second, negative=third)
    yield triplet(margin=1.0, p=2.0, eps=1e-6, swap=False, reduction="mean")
    yield triplet(margin=3.0, p=1.0, eps=1e-6, swap=True, reduction="none")


def ctc_loss(log_probs: Tensor, **args: Any) -> Tensor:
    """With the true gradient, which the library gives. PyTorch's adds `exp(log_probs)` to it.

    Lowering every log-probability alike leaves the true gradient, and makes that term vanish.
    """
    lowered = F.ctc_loss(log_probs - 40, **args)
    return F.ctc_loss(log_probs.detach(), **args) + (lowered - lowered.detach())


def sequences(draw: Draws) -> Iterator[Call]:
    embedding = torch_op("embedding", weight=draw.real(4, 2), padding_idx=None)
    yield embedding(input=tensor([[3, 0], [3, 1]]))
    yield embedding(input=tensor([3, 0, 3]), padding_idx=-1)
    yield embedding.refuses(input=tensor([4]))

    log_probs = tracked(draw.real(4, 2, 3).log_softmax(-1))
    ctc = Op("ctc_loss", ctc_loss, FULL, log_probs=log_probs, blank=0, zero_infinity=False)
    targets = tensor([[1, 1], [2, 0]])
    yield ctc(targets=targets, input_lengths=[4, 3], target_lengths=[2, 1], reduction="mean")
    # The first target cannot be spelt in two steps.
    short = {"targets": targets, "input_lengths": [2, 3], "target_lengths": [2, 1]}
    yield ctc(**short, reduction="none", zero_infinity=True)
    yield ctc.refuses(targets=targets, input_lengths=[5, 3], target_lengths=[2, 1], reduction="sum")


def attention(draw: Draws) -> Iterator[Call]:
    attend = torch_op(
        "scaled_dot_product_attention",
        query=draw.real(1, 2, 2, 2),
        key=draw.real(1, 2, 3, 2),
        value=draw.real(1, 2, 3, 2),
        attn_mask=None,
        is_causal=False,
        scale=None,
        enable_gqa=False,
    )
    yield attend()
    yield attend(is_causal=True, scale=0.3)
    yield attend(attn_mask=draw.real(2, 3))
    yield attend(attn_mask=tensor([[True, False, True], [False, False, False]]))
    yield attend(key=draw.real(1, 1, 3, 2), value=draw.real(1, 1, 3, 1), enable_gqa=True)
    yield attend.refuses(key=draw.real(1, 2, 3, 3))
