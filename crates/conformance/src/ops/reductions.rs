//! Ops that combine or order the elements along some dimensions.

use rushlight::{DistanceOptions, Result, Tensor};

use crate::args::Args;
use crate::table::table;

table! { |a| -> Vec<Tensor>;
    "all" => a.input().all(&*a.dims())?;
    "amax" => a.input().amax(&*a.dims())?;
    "amin" => a.input().amin(&*a.dims())?;
    "any" => a.input().any(&*a.dims())?;
    "argmax" => a.input().argmax(&*a.dims())?;
    "argmin" => a.input().argmin(&*a.dims())?;
    "argsort" => if a.flag("descending") {
        a.input().argsort_descending(a.int("dim"))?
    } else {
        a.input().argsort(a.int("dim"))?
    };
    "cosine_similarity" => {
        a.tensor("x1").cosine_similarity_with(a.tensor("x2"), a.int("dim"), a.float("eps"))?
    };
    "count_nonzero" => a.input().count_nonzero(&*a.dims())?;
    "cummax" => a.input().cummax(a.int("dim"))?;
    "cumprod" => a.input().cumprod(a.int("dim"))?;
    "cumsum" => in_dtype(a, |x| x.cumsum(a.int("dim")))?;
    "log_softmax" => in_dtype(a, |x| x.log_softmax(a.int("dim")))?;
    "logsumexp" => a.input().logsumexp(&*a.dims())?;
    "max" => a.input().max()?;
    "max.dim" => a.input().max_dim(&*a.dims())?;
    "mean" => in_dtype(a, |x| x.mean(&*a.dims()))?;
    "min" => a.input().min()?;
    "min.dim" => a.input().min_dim(&*a.dims())?;
    "norm" => a.input().norm(a.float("p"), &*a.dims())?;
    "normalize" => a.input().normalize_with(a.int("dim"), distance(a))?;
    "pairwise_distance" => {
        let x1 = a.tensor("x1");
        let x2 = a.tensor("x2");
        let distances = x1.pairwise_distance_with(x2, distance(a))?;
        let kept = a.flag("keepdim") && x1.rank() + x2.rank() > 0;
        if kept { distances.unsqueeze(-1)? } else { distances }
    };
    "prod" => a.input().prod(..)?;
    "prod.dim" => a.input().prod(&*a.dims())?;
    "searchsorted" => if a.flag("right") {
        a.tensor("sorted_sequence").searchsorted_right(a.input())?
    } else {
        a.tensor("sorted_sequence").searchsorted(a.input())?
    };
    "softmax" => in_dtype(a, |x| x.softmax(a.int("dim")))?;
    "sort" => if a.flag("descending") {
        a.input().sort_descending(a.int("dim"))?
    } else {
        a.input().sort(a.int("dim"))?
    };
    "std" => a.input().std_with(&*a.dims(), a.float("correction"))?;
    "sum" => in_dtype(a, |x| x.sum(&*a.dims()))?;
    "topk" => if a.flag("largest") {
        a.input().topk(a.size("k")?, a.int("dim"))?
    } else {
        a.input().bottomk(a.size("k")?, a.int("dim"))?
    };
    "var" => a.input().var_with(&*a.dims(), a.float("correction"))?;
}

/// PyTorch's `dtype` argument is that of both the input and the result.
fn in_dtype(a: &Args, call: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    match a.maybe("dtype", Args::dtype) {
        Some(dtype) => call(&a.input().to(dtype)?)?.to(dtype),
        None => call(a.input()),
    }
}

fn distance(a: &Args) -> DistanceOptions {
    DistanceOptions::default().p(a.float("p")).eps(a.float("eps"))
}
