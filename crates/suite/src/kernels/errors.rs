//! Faults that only show in the data. Each must be reported by the next read, and only once.

use rushlight_kernel::op::{Background, Shift, WriteSlice};
use rushlight_kernel::program::{Binary, Builder};
use rushlight_kernel::row::Formula;
use rushlight_kernel::{Backend, DType, Error, Layout, Named, Op, Reduction, Spec};

use crate::array::Array;
use crate::case::{Case, family};
use crate::draw::Values;
use crate::{Options, Report};

/// Indices, shifts and classes out of range, and integer division by zero.
pub fn errors(backend: &'static dyn Backend, options: &Options) -> Report {
    let kinds = if options.reports_division_by_zero { 5 } else { 4 };
    let options = Options { cases: options.cases.div_ceil(2), takes: &[], ..*options };
    family(backend, &options, |draw| {
        let count = draw.scaled(9, 20_000);
        let size = draw.between(1, 9);
        // Some of these look valid to a device that reads only the low word.
        let bad = draw.pick(&[size as i64, -1, -7, 1 << 32, -1 << 32, i64::MAX, i64::MIN]);
        let mut index = Array::filled(DType::I64, Layout::contiguous(&[count]), || 0.into());
        index.stored[draw.between(0, count - 1)] = bad.into();
        let mut floats = |shape: &[usize]| draw.array(DType::F32, shape, Values::Whole);
        let table = floats(&[size]);
        let updates = floats(&[count]);
        let logits = floats(&[count, size]);
        let output = |size| vec![Spec::contiguous(DType::F32, &[size])];

        let case = match draw.seed % kinds {
            0 => Case::exact(Op::Gather { dim: 0 }, vec![table, index], output(count)),
            1 => {
                let op =
                    Op::Scatter { dim: 0, reduction: draw.pick(&[None, Some(Reduction::Sum)]) };
                Case::exact(op, vec![table, index, updates], output(size))
            }
            2 => {
                let op = Op::WriteSlice(WriteSlice {
                    background: Background::Zeros,
                    regions: vec![Layout::contiguous(&[count])],
                    add: false,
                    shift: Some(Shift { stride: count, size }),
                });
                let shift = Array::new(DType::I64, Layout::contiguous(&[]), [bad.into()]);
                Case::exact(op, vec![updates, shift], output(count * size))
            }
            3 => {
                let op = Op::Named(Named::Row(Formula::CrossEntropy { ignore_index: -100 }.into()));
                let outputs = [output(count), output(count)].concat();
                let case = Case::new(op, vec![logits, index], outputs, Vec::new());
                Case { expected: Err(Error::IndexOutOfRange { index: bad, size }), ..case }
            }
            _ => {
                index.stored.iter_mut().for_each(|x| *x = i64::from(!x.to_bool()).into());
                let builder = Builder::default();
                let x = builder.input(DType::I64);
                let result = (x + 7).binary(draw.pick(&[Binary::Div, Binary::Rem]), x);
                let outputs = vec![index.spec.clone()];
                Case::exact(Op::Map(builder.finish([result]).into()), vec![index], outputs)
            }
        };
        assert!(case.expected.is_err());
        case
    })
}
