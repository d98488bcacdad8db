//! What one step of each recurrent layer does to one element, forwards and backwards.

use smallvec::{SmallVec, smallvec};

use crate::Expr;

pub(super) type Exprs<'a> = SmallVec<[Expr<'a>; 8]>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cell {
    Tanh,
    Relu,
    Gru,
    Lstm,
}

impl Cell {
    pub fn gates(self) -> usize {
        match self {
            Self::Tanh | Self::Relu => 1,
            Self::Gru => 3,
            Self::Lstm => 4,
        }
    }

    /// The states that pass from step to step. The first is the output `h`, and the last is the
    /// *memory*, which alone reaches the next step without going through the hidden weight.
    pub fn states(self) -> usize {
        if self == Self::Lstm { 2 } else { 1 }
    }

    /// From each gate's terms of the input and of the hidden state: the new states, and then what
    /// else [`backward`](Self::backward) needs.
    pub fn forward<'a>(self, x: &[Expr<'a>], hidden: &[Expr<'a>], memory: Expr<'a>) -> Exprs<'a> {
        let gate = |gate: usize| x[gate] + hidden[gate];
        match self {
            Self::Tanh => smallvec![gate(0).tanh()],
            Self::Relu => smallvec![gate(0).relu()],
            Self::Gru => {
                let [reset, keep] = [0, 1].map(|number| gate(number).sigmoid());
                let new = (x[2] + reset * hidden[2]).tanh();
                smallvec![new + keep * (memory - new), reset, keep, new, hidden[2] * reset]
            }
            Self::Lstm => {
                let [input, forget, output] = [0, 1, 3].map(|number| gate(number).sigmoid());
                let new = gate(2).tanh();
                let c = forget * memory + input * new;
                smallvec![output * c.tanh(), c, input, forget, new, output]
            }
        }
    }

    /// From what [`forward`](Self::forward) gave and the gradients of `h` and of the new memory:
    /// the gradients of the hidden terms and of the old memory. A GRU adds that of its last input
    /// term; all other input terms share the gradient of their hidden term.
    pub fn backward<'a>(
        self,
        saved: &[Expr<'a>],
        memory: Expr<'a>,
        [dh, dmemory]: [Expr<'a>; 2],
    ) -> Exprs<'a> {
        let of_sigmoid = |y: Expr<'a>| y * (1 - y);
        let of_tanh = |y: Expr<'a>| 1 - y * y;
        match (self, saved) {
            (Self::Tanh, &[h]) => smallvec![dh * of_tanh(h)],
            (Self::Relu, &[h]) => smallvec![h.le(0).select(0, dh)],
            (Self::Gru, &[_, reset, keep, new, recalled]) => {
                let dh = dh + dmemory;
                let dnew = dh * (1 - keep) * of_tanh(new);
                let dkeep = dh * (memory - new) * of_sigmoid(keep);
                smallvec![dnew * recalled * (1 - reset), dkeep, dnew * reset, dh * keep, dnew]
            }
            (Self::Lstm, &[_, c, input, forget, new, output]) => {
                let squashed = c.tanh();
                let dc = dmemory + dh * output * of_tanh(squashed);
                smallvec![
                    dc * new * of_sigmoid(input),
                    dc * memory * of_sigmoid(forget),
                    dc * input * of_tanh(new),
                    dh * squashed * of_sigmoid(output),
                    dc * forget,
                ]
            }
            _ => unreachable!("what the same cell saved"),
        }
    }
}
