//! Reading and writing by position, range or mask.

use rushlight::index::{Index, Slice, step};
use rushlight::{Reduce, Result, Tensor};

use crate::args::Args;
use crate::table::table;

table! { |a| -> Vec<Tensor>;
    "bincount" => a.input().bincount(a.size("minlength")?)?;
    "gather" => a.input().gather(a.int("dim"), a.tensor("index"))?;
    "index" => a.input().i(indices(a))?;
    "index_add" => {
        let source = a.tensor("source");
        let alpha = a.scalar("alpha");
        a.input().index_add_scaled(a.int("dim"), a.tensor("index"), source, alpha)?
    };
    "index_copy" => a.input().index_copy(a.int("dim"), a.tensor("index"), a.tensor("source"))?;
    "index_fill" => a.input().index_fill(a.int("dim"), a.tensor("index"), a.scalar("value"))?;
    "index_put" => if a.flag("accumulate") {
        a.input().index_put_add(indices(a), a.tensor("values"))?
    } else {
        a.input().index_put(indices(a), a.tensor("values"))?
    };
    "index_select" => a.input().index_select(a.int("dim"), a.tensor("index"))?;
    "masked_scatter" => a.input().masked_scatter(a.tensor("mask"), a.tensor("source"))?;
    "masked_select" => a.input().masked_select(a.tensor("mask"))?;
    "nonzero" => a.input().nonzero()?;
    "one_hot" => a.input().one_hot(a.int("num_classes"))?;
    "scatter" => a.input().scatter(a.int("dim"), a.tensor("index"), a.tensor("src"))?;
    "scatter.value" => a.input().scatter(a.int("dim"), a.tensor("index"), a.scalar("value"))?;
    "scatter_add" => a.input().scatter_add(a.int("dim"), a.tensor("index"), a.tensor("src"))?;
    "scatter_reduce" => {
        let index = a.tensor("index");
        let source = a.tensor("src");
        a.input().scatter_reduce(a.int("dim"), index, source, reduce(a), a.flag("include_self"))?
    };
    "slice" => a.input().slice(a.int("dim"), range(a)?)?;
    "slice_scatter" => a.input().slice_scatter(a.tensor("src"), a.int("dim"), range(a)?)?;
    "take_along_dim" => match (a.maybe("dim", Args::int), a.tensor("indices")) {
        (Some(dim), index) => a.input().take_along_dim(index, dim)?,
        (None, index) => a.input().flatten(0, -1)?.take_along_dim(&index.flatten(0, -1)?, 0)?,
    };
}

fn indices(a: &Args) -> Vec<Index> {
    a.tensors("indices").into_iter().map(Index::from).collect()
}

fn range(a: &Args) -> Result<Slice> {
    let start = a.maybe("start", Args::int);
    let end = a.maybe("end", Args::int);
    Ok(step(start.unwrap_or(0)..end.unwrap_or(isize::MAX), a.size("step")?))
}

fn reduce(a: &Args) -> Reduce {
    match a.text("reduce") {
        "sum" => Reduce::Sum,
        "prod" => Reduce::Prod,
        "mean" => Reduce::Mean,
        "amax" => Reduce::Amax,
        "amin" => Reduce::Amin,
        other => panic!("unknown reduction {other}"),
    }
}
