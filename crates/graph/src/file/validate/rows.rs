//! The conditions that [`Row`] states.

use rushlight_kernel::row::Per;
use rushlight_kernel::{Call, DType, Row, Spec};

use super::call::{expect, expect_counts, expect_shape, float};
use super::{Checked, require};

pub(super) fn check(row: &Row, call: &Call) -> Checked {
    require!(row.maps().next().is_none(), "only fusion puts a map at either end of a row");
    let operands = row.formula.operands();
    let results = row.formula.results();
    expect_counts(call, operands.len(), results.len())?;
    let whole = &call.inputs[0].layout.shape;
    let dtype = float("the first input", &call.inputs[0])?.widened();
    require!(!whole.is_empty(), "a single number is no row");
    let (rows, columns) = whole.split_at(whole.len() - 1);

    let all = || call.inputs.iter().zip(operands).chain(call.outputs.iter().zip(results));
    let by_column = all().find(|(_, per)| **per == Per::Column);
    let batch_rank = by_column.map_or(0, |(spec, _)| spec.layout.rank().saturating_sub(1));
    require!(batch_rank <= rows.len(), "an operand has more dimensions than {whole:?}");
    let column_shape = [&rows[..batch_rank], columns].concat();
    for (number, (spec, per)) in all().enumerate() {
        let shape = match per {
            Per::Element => &whole[..],
            Per::Row => rows,
            Per::Column => &column_shape,
        };
        if row.formula.is_target(number) {
            expect("the target", spec, DType::I64, shape)?;
        } else {
            widens_to(spec, dtype)?;
            expect_shape("an operand", &spec.layout, shape)?;
        }
    }
    Ok(())
}

fn widens_to(spec: &Spec, dtype: DType) -> Checked {
    require!(
        spec.dtype.widened() == dtype,
        "an operand of {} is not computed in {dtype}",
        spec.dtype
    );
    Ok(())
}
