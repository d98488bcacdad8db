//! What one step of each recurrent layer does to one element, forwards and backwards.

pub(super) use rushlight_graph::array::Cell;
use smallvec::smallvec;

use crate::Expr;
pub(super) use crate::ops::Exprs;

/// From each gate's terms of the input and of the hidden state, and the `old` states: the new
/// states, and then what [`backward`](Cell::backward) needs besides them and the old `h`.
pub(super) fn forward<'a>(
    cell: Cell,
    x: &[Expr<'a>],
    hidden: &[Expr<'a>],
    old: &[Expr<'a>],
) -> Exprs<'a> {
    let gate = |gate: usize| x[gate] + hidden[gate];
    match cell {
        Cell::Tanh => smallvec![gate(0).tanh()],
        Cell::Relu => smallvec![gate(0).relu()],
        Cell::Gru => {
            let [reset, keep] = [0, 1].map(|number| gate(number).sigmoid());
            let new = (x[2] + reset * hidden[2]).tanh();
            smallvec![new + keep * (old[0] - new), reset, keep, new, hidden[2] * reset]
        }
        Cell::Lstm => {
            let [input, forget, output] = [0, 1, 3].map(|number| gate(number).sigmoid());
            let new = gate(2).tanh();
            let kept = forget * old[1];
            let c = kept + input * new;
            smallvec![output * c.tanh(), c, input, forget, new, output, kept]
        }
    }
}

/// From the new and old `h`, what else [`forward`](Cell::forward) gave and the gradients of the
/// new states: those of the hidden terms, and of the old states but for the part that goes
/// through the terms. A GRU adds that of its last input term; all other input terms share the
/// gradient of their hidden term.
pub(super) fn backward<'a>(cell: Cell, saved: &[Expr<'a>], grads: &[Expr<'a>]) -> Exprs<'a> {
    let of_sigmoid = |y: Expr<'a>| y * (1 - y);
    let of_tanh = |y: Expr<'a>| 1 - y * y;
    let dh = grads[0];
    let zero = grads[0].constant(0.0);
    match (cell, saved) {
        (Cell::Tanh, &[h, _]) => smallvec![dh * of_tanh(h), zero],
        (Cell::Relu, &[h, _]) => smallvec![h.le(0).select(0, dh), zero],
        (Cell::Gru, &[_, old, reset, keep, new, recalled]) => {
            let dnew = dh * (1 - keep) * of_tanh(new);
            let dkeep = dh * (old - new) * of_sigmoid(keep);
            smallvec![dnew * recalled * (1 - reset), dkeep, dnew * reset, dh * keep, dnew]
        }
        (Cell::Lstm, &[_, _, input, forget, new, output, kept]) => {
            let squashed = (kept + input * new).tanh();
            let dc = grads[1] + dh * output * of_tanh(squashed);
            smallvec![
                dc * new * of_sigmoid(input),
                dc * kept * (1 - forget),
                dc * input * of_tanh(new),
                dh * squashed * of_sigmoid(output),
                zero,
                dc * forget,
            ]
        }
        _ => unreachable!("what the same cell saved"),
    }
}
