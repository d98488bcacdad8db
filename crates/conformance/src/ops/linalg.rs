//! Linear algebra. Where a result is not unique, the corpus asks for expressions of it that are.

use rushlight::{Result, Tensor, TriangularOptions};

use crate::args::Args;
use crate::table::table;

table! { |a| -> Vec<Tensor>;
    "cholesky" => flipped(&flipped(a.tensor("A"), a.flag("upper"))?.cholesky()?, a.flag("upper"))?;
    "cholesky_solve" => a.tensor("B").cholesky_solve(&flipped(a.tensor("L"), a.flag("upper"))?)?;
    "cross" => a.input().cross(a.tensor("other"), a.int("dim"))?;
    "eigh" => {
        let (values, v) = symmetric(a)?.eigh()?;
        vec![values.clone(), v.square(), rebuilt(&v, &values, &v.mt()?)?]
    };
    "eigh.repeated" => {
        let (values, v) = symmetric(a)?.eigh()?;
        vec![values.clone(), rebuilt(&v, &values, &v.mt()?)?, gram(&v)?]
    };
    "eigvalsh" => symmetric(a)?.eigvalsh()?;
    "kron" => a.input().kron(a.tensor("other"))?;
    "lstsq" => a.tensor("A").lstsq(a.tensor("B"))?;
    "matrix_exp" => a.tensor("A").matrix_exp()?;
    "matrix_norm" => a.tensor("A").matrix_norm(a.float("ord"), &*a.dims())?;
    "matrix_norm.named" => match a.text("ord") {
        "nuc" => a.tensor("A").nuclear_norm(&*a.dims())?,
        _ => a.tensor("A").norm(2.0, &*a.dims())?,
    };
    "matrix_power" => a.tensor("A").matrix_power(a.int("n"))?;
    "pinv" => match a.maybe("rtol", Args::float) {
        Some(rtol) => a.tensor("A").pinv_with(rtol)?,
        None => a.tensor("A").pinv()?,
    };
    "qr" => {
        let (q, r) = a.tensor("A").qr()?;
        let signs = r.diagonal(0, -2, -1)?.sign();
        (q.try_mul(signs.unsqueeze(-2)?)?, r.try_mul(signs.unsqueeze(-1)?)?)
    };
    "qr.complete" => {
        let (q, r) = a.tensor("A").qr_complete()?;
        vec![r.abs(), q.matmul(&r)?, gram(&q)?]
    };
    "slogdet" => a.tensor("A").slogdet()?;
    "solve_triangular" => a.tensor("A").solve_triangular(a.tensor("B"), triangle(a))?;
    "svd" => {
        let (u, s, vh) = a.tensor("A").svd_reduced()?;
        vec![s.clone(), u.square(), vh.square(), rebuilt(&u, &s, &vh)?]
    };
    "svd.full" => {
        let (u, s, vh) = a.tensor("A").svd()?;
        let count = s.size(-1)?;
        let whole = rebuilt(&u.narrow(-1, 0, count)?, &s, &vh.narrow(-2, 0, count)?)?;
        vec![s, whole, gram(&u)?, gram(&vh.mt()?)?]
    };
    "svdvals" => a.tensor("A").svdvals()?;
    "tensordot" => a.tensor("a").tensordot(a.tensor("b"), a.ints("dims_a"), a.ints("dims_b"))?;
}

/// The library works on lower triangles.
fn flipped(matrices: &Tensor, upper: bool) -> Result<Tensor> {
    if upper { matrices.mt() } else { Ok(matrices.clone()) }
}

fn symmetric(a: &Args) -> Result<Tensor> {
    flipped(a.tensor("A"), a.text("UPLO") == "U")
}

fn triangle(a: &Args) -> TriangularOptions {
    let options = TriangularOptions::default().upper(a.flag("upper")).left(a.flag("left"));
    options.unitriangular(a.flag("unitriangular"))
}

fn rebuilt(left: &Tensor, values: &Tensor, right: &Tensor) -> Result<Tensor> {
    left.try_mul(values.unsqueeze(-2)?)?.matmul(right)
}

fn gram(columns: &Tensor) -> Result<Tensor> {
    columns.mt()?.matmul(columns)
}
