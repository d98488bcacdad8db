//! Tables from the corpus's names to calls.

use rushlight::{Error, ErrorKind, Result, Tensor};

use crate::args::Args;

pub type Call<T> = fn(&Args) -> Result<T>;
pub type Table<T> = &'static [(&'static str, Call<T>)];

/// Defines `TABLE`, from a name for the [`Args`] and lines of `"name" => call;`. A call may use
/// `?`, and gives anything that is an [`Answer`] of the table's type.
macro_rules! table {
    (|$args:ident| -> $answer:ty; $($name:literal => $call:expr;)*) => {
        pub const TABLE: $crate::table::Table<$answer> =
            &[$(($name, |$args| Ok($crate::table::Answer::answer($call)))),*];
    };
}
pub(crate) use table;

/// What a line of a table may give.
pub trait Answer<T> {
    fn answer(self) -> T;
}

impl<T> Answer<T> for T {
    fn answer(self) -> T {
        self
    }
}

impl Answer<Vec<Tensor>> for Tensor {
    fn answer(self) -> Vec<Tensor> {
        vec![self]
    }
}

impl Answer<Vec<Tensor>> for (Tensor, Tensor) {
    fn answer(self) -> Vec<Tensor> {
        vec![self.0, self.1]
    }
}

pub fn find<T>(tables: &[Table<T>], name: &str) -> Result<Call<T>> {
    let line = tables.iter().copied().flatten().find(|line| line.0 == name);
    line.map(|line| line.1).ok_or_else(|| Error::new(ErrorKind::Unsupported, "no table has it"))
}
