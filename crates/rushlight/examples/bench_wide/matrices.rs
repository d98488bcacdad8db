//! Linear algebra.

use rushlight::TriangularOptions;

use crate::{Table, many, one};

pub const TABLE: Table = &[
    ("cholesky", |_| one(|x| x[0].cholesky())),
    ("det", |_| one(|x| x[0].det())),
    ("eigh", |_| many(|x| x[0].eigh().map(|(values, vectors)| vec![values, vectors]))),
    ("eigvalsh", |_| one(|x| x[0].eigvalsh())),
    ("inverse", |_| one(|x| x[0].inverse())),
    ("lstsq", |_| one(|x| x[0].lstsq(&x[1]))),
    ("matrix_exp", |_| one(|x| x[0].matrix_exp())),
    ("pinv", |_| one(|x| x[0].pinv())),
    ("qr", |_| many(|x| x[0].qr().map(|(q, r)| vec![q, r]))),
    ("slogdet", |_| many(|x| x[0].slogdet().map(|(sign, logarithm)| vec![sign, logarithm]))),
    ("solve", |_| one(|x| x[0].solve(&x[1]))),
    ("solve_triangular", |_| one(|x| x[0].solve_triangular(&x[1], TriangularOptions::default()))),
    ("svd", |_| many(|x| x[0].svd_reduced().map(|(u, s, vh)| vec![u, s, vh]))),
    ("svdvals", |_| one(|x| x[0].svdvals())),
];
