//! The gradient of a large table of which a few rows were looked up. [`Gradients`] keeps only
//! those rows, and makes the whole gradient if someone asks for it. So an optimiser that leaves
//! the other rows alone pays for none of them.
//!
//! What is kept has the norm of the whole and scales with it, so a clip need not know.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use rushlight_graph::array::Span;
use rushlight_system::Lock;
use spin::Once;

use super::sum::GradientSum;
use super::{EdgeId, Gradients, Node, Role, Root, Walk};
use crate::tensor::shape::resized;
use crate::{Result, Tensor};

/// A smaller table costs less to write whole than its lookups cost to sort.
const LEAST_ELEMENTS: usize = 1 << 16;
/// A row that is looked up is moved about this many times more than one of a whole gradient.
const COST_OF_A_LOOKUP: usize = 4;

/// The [`Rows`] of each gradient that has them, by the identity of its edge.
pub(crate) type RowsByEdge = BTreeMap<EdgeId, Rows>;

/// Which rows of a table some values are the gradient of.
#[derive(Clone)]
pub(crate) struct Rows {
    /// The table's row for each of the values'. Where one repeats, the last has its whole
    /// gradient and the others zeros, so that writing them in order gives the right result.
    pub index: Tensor,
    /// The rows in the table.
    pub height: usize,
    whole: Arc<Once<Tensor>>,
}

impl Rows {
    pub(super) fn new(index: Tensor, height: usize) -> Self {
        Self { index, height, whole: Arc::default() }
    }

    /// The sum of several gradients, each a vector of rows and their values; unless the whole
    /// gradient of a table of `height` rows would be as cheap.
    fn merged(parts: &[(Tensor, &Tensor)], height: usize) -> Result<Option<(Self, Tensor)>> {
        let count: usize = parts.iter().map(|(index, _)| index.numel()).sum();
        if count == 0 || count > height / COST_OF_A_LOOKUP {
            return Ok(None);
        }
        let (indices, values): (Vec<_>, Vec<_>) = parts.iter().map(|(i, x)| (i, *x)).unzip();
        let (sorted, order) = joined(&indices)?.sort(0)?;
        let values = joined(&values)?;
        // Each goes to the first place of its run, counted from the end.
        let (_, first) = sorted.starts_of_runs()?.cummax(0)?;
        let places = order.zeros_like().scattered(0, &order, &first.rsub(count - 1)?, None)?;
        let totals = values.zeros_like().index_add(0, &places, &values)?;
        Ok(Some((Self::new(sorted.flip(0)?, height), totals)))
    }

    /// The sum of two gradients of one tensor, each of which may be in rows.
    pub(super) fn sum(terms: [(&Tensor, Option<&Self>); 2]) -> Result<(Tensor, Option<Self>)> {
        if let [(a, Some(left)), (b, Some(right))] = terms
            && let Some((rows, values)) =
                Self::merged(&[(left.index.clone(), a), (right.index.clone(), b)], left.height)?
        {
            return Ok((values, Some(rows)));
        }
        let [a, b] = terms.map(|(values, rows)| rows.map_or(values, |rows| rows.whole(values)));
        Ok((a.try_add(b)?, None))
    }

    /// The gradient of the whole table, given the `values` of these rows.
    pub(super) fn whole(&self, values: &Tensor) -> &Tensor {
        self.whole.call_once(|| {
            let shape = resized(values.shape(), 0, self.height);
            let zeros = Tensor::filled(&shape, 0.into(), values.dtype(), values.device());
            values.or_failed(zeros.and_then(|zeros| zeros.index_add(0, &self.index, values)))
        })
    }

    /// Drops the whole gradient, because the values are about to change.
    pub(super) fn forget_whole(&mut self) {
        self.whole = Arc::default();
    }
}

fn joined(parts: &[&Tensor]) -> Result<Tensor> {
    if let [only] = parts { Ok((*only).clone()) } else { Tensor::cat(parts, 0) }
}

/// The rows that a gather's `index` takes, if it takes whole rows.
fn whole_rows(dim: usize, index: &Tensor) -> Option<Tensor> {
    let is_constant = |(size, stride): (usize, isize)| size == 1 || stride == 0;
    if dim != 0 || !index.layout().dims().skip(1).all(is_constant) {
        return None;
    }
    let first_column = (1..index.rank()).fold(Span::default(), |span, dim| span.and(dim, 0, 1, 1));
    index.spanned(first_column).reshaped(&index.shape()[..1]).ok()
}

impl Gradients {
    /// Replaces each entry that is in rows by its whole gradient. No clip may be waiting.
    pub(super) fn make_whole(&mut self) -> Result<()> {
        for (edge, values) in &mut self.entries {
            if let Some(rows) = self.rows.remove(&edge.id()) {
                *values = rows.whole(values).clone();
                values.check()?;
            }
        }
        Ok(())
    }
}

impl GradientSum {
    /// The total, if it is only of a few rows of a large table.
    fn as_rows(&self) -> Result<Option<(Rows, Tensor)>> {
        let table = &self.spec.layout;
        let has_only_lookups = self.whole.is_none() && self.slices.is_empty();
        if !has_only_lookups || table.numel() < LEAST_ELEMENTS {
            return Ok(None);
        }
        let lookups = self.lookups.iter();
        let parts = lookups.map(|(dim, index, grad)| Some((whole_rows(*dim, index)?, grad)));
        match parts.collect::<Option<Vec<_>>>() {
            Some(parts) => Rows::merged(&parts, table.shape[0]),
            None => Ok(None),
        }
    }
}

impl Walk<'_> {
    /// As [`run`](Self::run), but the gradients of tables may be in rows.
    pub(super) fn run_keeping_rows(self, roots: &[Root]) -> Result<Gradients> {
        let rows = Lock::default();
        let mut gradients = Walk { rows: Some(&rows), ..self }.run(roots)?;
        gradients.rows = core::mem::take(&mut *rows.lock());
        Ok(gradients)
    }

    /// The total of the `sum` for a leaf, if that may be in rows. It notes which rows they are.
    pub(super) fn total_in_rows(
        &self,
        node: &Arc<Node>,
        sum: &GradientSum,
    ) -> Result<Option<Tensor>> {
        if let Some(found) = self.rows
            && node.role == Role::Parameter
            && let Some((rows, values)) = sum.as_rows()?
        {
            found.lock().insert((node.address(), 0), rows);
            return Ok(Some(values));
        }
        Ok(None)
    }
}
