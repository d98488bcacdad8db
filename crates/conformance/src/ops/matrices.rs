//! Products, and the parts of matrices.

use rushlight::{AddmmOptions, Tensor};

use crate::args::Args;
use crate::table::table;

table! { |a| -> Vec<Tensor>;
    "addmm" => a.input().addmm_with(a.tensor("mat1"), a.tensor("mat2"), factors(a))?;
    "baddbmm" => a.input().baddbmm_with(a.tensor("batch1"), a.tensor("batch2"), factors(a))?;
    "bmm" => a.input().bmm(a.tensor("mat2"))?;
    "diag" => a.input().diag(a.int("diagonal"))?;
    "diag_embed" => a.input().diag_embed(a.int("offset"), a.int("dim1"), a.int("dim2"))?;
    "diagonal" => a.input().diagonal(a.int("offset"), a.int("dim1"), a.int("dim2"))?;
    "dot" => a.input().dot(a.tensor("tensor"))?;
    "einsum" => Tensor::einsum(a.text("equation"), &a.tensors("operands"))?;
    "linear" => a.input().linear(a.tensor("weight"), a.maybe("bias", Args::tensor))?;
    "matmul" => a.input().matmul(a.tensor("other"))?;
    "mm" => a.input().mm(a.tensor("mat2"))?;
    "mv" => a.input().mv(a.tensor("vec"))?;
    "outer" => a.input().outer(a.tensor("vec2"))?;
    "trace" => a.input().trace()?;
    "tril" => a.input().tril(a.int("diagonal"))?;
    "triu" => a.input().triu(a.int("diagonal"))?;
}

fn factors(a: &Args) -> AddmmOptions {
    AddmmOptions::default().beta(a.float("beta")).alpha(a.float("alpha"))
}
