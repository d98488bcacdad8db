//! Products, and the parts of matrices.

use rushlight::Tensor;

use crate::args::Args;
use crate::table::table;

table! { |a| -> Vec<Tensor>;
    "linear" => a.input().linear(a.tensor("weight"), a.maybe("bias", Args::tensor))?;
    "matmul" => a.input().matmul(a.tensor("other"))?;
}
