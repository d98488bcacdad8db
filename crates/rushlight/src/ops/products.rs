//! The special cases of [`matmul`](Tensor::matmul) that PyTorch names. They do not broadcast.

use crate::context::op;
use crate::error::ensure;
use crate::options::options;
use crate::tensor::shape::expands_to;
use crate::{Result, Scalar, Tensor};

options! {
    /// The factors in `beta · self + alpha · product`, which are 1 unless set.
    pub struct AddmmOptions {
        /// The factor of what is added. If it is 0, even NaN there has no effect.
        beta: f64 = 1.0,
        /// The factor of the product.
        alpha: f64 = 1.0,
    }
}

impl Tensor {
    /// The dot product of two vectors.
    #[track_caller]
    pub fn dot(&self, other: &Tensor) -> Result<Self> {
        op("dot", || {
            // As in PyTorch, `autocast` does not narrow this product.
            let a = self.autocast_beside(other)?;
            let b = other.autocast_beside(self)?;
            crate::autocast(None, || product(&a, &b, [1, 1], "two vectors"))
        })
    }

    /// A matrix times a vector.
    #[track_caller]
    pub fn mv(&self, vector: &Tensor) -> Result<Self> {
        op("mv", || product(self, vector, [2, 1], "a matrix and a vector"))
    }

    /// The product of two matrices.
    #[track_caller]
    pub fn mm(&self, other: &Tensor) -> Result<Self> {
        op("mm", || product(self, other, [2, 2], "two matrices"))
    }

    /// The products of two batches of matrices.
    #[track_caller]
    pub fn bmm(&self, other: &Tensor) -> Result<Self> {
        op("bmm", || product(self, other, [3, 3], "two batches of as many matrices"))
    }

    /// The matrix of each element of this vector times each of another.
    #[track_caller]
    pub fn outer(&self, other: &Tensor) -> Result<Self> {
        op("outer", || {
            expect_ranks(self, other, [1, 1], "two vectors")?;
            self.unsqueeze(1)?.try_mul(other)
        })
    }

    /// `self + a.mm(b)`, where this tensor broadcasts to the product.
    #[track_caller]
    pub fn addmm(&self, a: &Tensor, b: &Tensor) -> Result<Self> {
        self.addmm_with(a, b, AddmmOptions::default())
    }

    /// [`addmm`](Self::addmm), with a factor for each term.
    #[track_caller]
    pub fn addmm_with(&self, a: &Tensor, b: &Tensor, options: AddmmOptions) -> Result<Self> {
        op("addmm", || self.added_to(&a.mm(b)?, options))
    }

    /// `self + a.bmm(b)`, where this tensor broadcasts to the product.
    #[track_caller]
    pub fn baddbmm(&self, a: &Tensor, b: &Tensor) -> Result<Self> {
        self.baddbmm_with(a, b, AddmmOptions::default())
    }

    /// [`baddbmm`](Self::baddbmm), with a factor for each term.
    #[track_caller]
    pub fn baddbmm_with(&self, a: &Tensor, b: &Tensor, options: AddmmOptions) -> Result<Self> {
        op("baddbmm", || self.added_to(&a.bmm(b)?, options))
    }

    fn added_to(&self, product: &Tensor, options: AddmmOptions) -> Result<Self> {
        let addend = self.autocast()?;
        let dtype = product.dtype();
        let found = self.shape();
        let shape = product.shape();
        ensure!(expands_to(found, shape), Shape, "cannot add {found:?} to a product of {shape:?}");
        addend.expect_same_dtype(product)?;
        let [beta, alpha] =
            [options.beta, options.alpha].map(|x| Scalar::from(x).cast(dtype.widened()));
        Self::map_as([product, &addend], dtype, |[product, addend]| {
            if beta.to_bool() { product * alpha + addend * beta } else { product * alpha }
        })
    }
}

fn product(a: &Tensor, b: &Tensor, ranks: [usize; 2], expected: &str) -> Result<Tensor> {
    expect_ranks(a, b, ranks, expected)?;
    a.matmul(b)
}

fn expect_ranks(a: &Tensor, b: &Tensor, ranks: [usize; 2], expected: &str) -> Result<()> {
    let a = a.shape();
    let b = b.shape();
    let fits = [a.len(), b.len()] == ranks && (a.len() < 3 || a[0] == b[0]);
    ensure!(fits, Shape, "expected {expected}, not {a:?} and {b:?}");
    Ok(())
}
