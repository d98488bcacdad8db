//! The two small matrices beside one layer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rushlight::__private::Copies;
use rushlight::nn::{Dropout, Linear, Visitor, init};
use rushlight::prelude::*;

use crate::adaptable::Site;
use crate::transformer::{Named, named};

/// What PEFT calls the first matrix and the second, beside a linear layer and beside an embedding.
pub(super) const LINEAR_NAMES: [&str; 2] = ["lora_A.weight", "lora_B.weight"];
pub(super) const EMBEDDING_NAMES: [&str; 2] = ["lora_embedding_A", "lora_embedding_B"];

#[derive(Clone, Debug, Module)]
pub(super) struct Branch {
    /// `[rank, inputs]`, where an embedding's inputs are its tokens.
    #[module(flatten)]
    down: Named<Variable>,
    /// `[outputs, rank]`.
    #[module(flatten)]
    up: Named<Variable>,
    dropout: Dropout,
    #[module(skip)]
    reads: Reads,
    scale: f64,
    merged: Merged,
}

#[derive(Clone, Copy, Debug)]
enum Reads {
    Features,
    Tokens { padding: Option<isize> },
}

/// Whether a branch has been added into its layer's weight. Clones of the model share that weight
/// and keep the branch, which must not then count twice.
#[derive(Clone, Debug, Default)]
struct Merged(Arc<AtomicBool>);

impl Reads {
    /// The two matrices beside a weight of `shape`, as PEFT starts them.
    fn first_values(self, shape: &[usize], rank: usize) -> Result<[Variable; 2]> {
        let zeros = |shape: [usize; 2]| Variable::parameter(Tensor::zeros(shape)?);
        match self {
            Self::Features => {
                let down = Linear::with_bias(shape[1], rank, false)?.weight;
                Ok([down, zeros([shape[0], rank])?])
            }
            Self::Tokens { .. } => {
                let up = Variable::parameter(init::normal([shape[1], rank], 0.0, 1.0)?)?;
                Ok([zeros([rank, shape[0]])?, up])
            }
        }
    }
}

impl Branch {
    /// One of the matrices is zero, so that it changes nothing at first.
    pub fn new(site: &mut Site<'_>, rank: usize, scale: f64, dropout: f64) -> Result<Self> {
        let shape = site.weight().shape();
        let (names, reads) = match site {
            Site::Embedding(layer) => {
                (EMBEDDING_NAMES, Reads::Tokens { padding: layer.padding_idx() })
            }
            Site::Projection(_) | Site::Head(_) => (LINEAR_NAMES, Reads::Features),
        };
        let [down, up] = site.weight().device().scope(|| reads.first_values(&shape, rank))?;
        Ok(Self {
            down: named(names[0], down),
            up: named(names[1], up),
            dropout: Dropout::new(dropout),
            reads,
            scale,
            merged: Merged::default(),
        })
    }

    /// Adds what it does into its layer's `weight`, unless that has been done.
    pub fn merge_into(&self, weight: &Variable) -> Result<()> {
        if self.merged.get() {
            return Ok(());
        }
        let sum = no_grad(|| {
            let mut change = self.up.get().matmul(&self.down.get())?;
            if let Reads::Tokens { .. } = self.reads {
                change = change.t()?;
            }
            weight.get().add_scaled(&change, self.scale)?.to(weight.dtype())
        })?;
        weight.set(&sum)?;
        self.merged.0.store(true, Ordering::Relaxed);
        Ok(())
    }
}

impl Layer for Branch {
    /// The branch stays in f32 beside a model of any dtype, as small updates need.
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let down = self.down.get();
        let narrow = match self.reads {
            Reads::Features => {
                self.dropout.forward(&input.to(down.dtype())?)?.linear(&down, None)?
            }
            Reads::Tokens { padding } => input.embedding(&down.t()?, padding)?,
        };
        let scale = if self.merged.get() { 0.0 } else { self.scale };
        narrow.try_mul(scale)?.linear(&self.up.get(), None)
    }
}

impl Merged {
    fn get(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl Module for Merged {
    fn visit(&self, _: &mut Visitor<'_>) {}

    fn unshare(&mut self, _: &Copies) {
        self.0 = Arc::new(self.get().into());
    }
}
