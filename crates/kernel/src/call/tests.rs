use alloc::vec::Vec;

use super::*;
use crate::DType::{F16, F32, F64, I32, I64};
use crate::program::Builder;
use crate::{DType, Error, Map, Reduction};

/// The input that the check objects to, for outputs of f32.
fn refused(op: &Op, inputs: &[DType], outputs: usize) -> Option<usize> {
    let spec = |&dtype: &DType| Spec::contiguous(dtype, &[2, 2]);
    let inputs: Vec<_> = inputs.iter().map(spec).collect();
    let outputs = alloc::vec![spec(&F32); outputs];
    let call = Call { op, inputs: &inputs, outputs: &outputs, in_place: &[], constants: &[] };
    match call.check_dtypes() {
        Ok(()) => None,
        Err(Error::Mistyped { input, .. }) => Some(input),
        Err(other) => panic!("{other}"),
    }
}

#[test]
fn an_operand_of_another_type_is_named() {
    let builder = Builder::default();
    let sum = Map::from(builder.finish([builder.input(F32) + builder.input(F64)]));
    let map = Op::Map(sum.clone());
    let matmul = Op::Matmul(sum.clone());
    assert_eq!(refused(&map, &[F16, F64], 1), None);
    assert_eq!(refused(&map, &[F32, F32], 1), Some(1));
    assert_eq!(refused(&map, &[F32, F64, F64, F64], 2), Some(2));
    assert_eq!(refused(&Op::Reduce(Reduction::Sum, sum), &[I32, F64], 1), Some(0));
    assert_eq!(refused(&matmul, &[F16, F16, F64], 1), None);
    assert_eq!(refused(&matmul, &[F32, F16, F64], 1), Some(1));
    assert_eq!(refused(&matmul, &[F32, F32, F32], 1), Some(2));
    assert_eq!(refused(&Op::Gather { dim: 0 }, &[F32, I32], 1), Some(1));
    assert_eq!(refused(&Op::Scatter { dim: 0, reduction: None }, &[F32, I64, F16], 1), Some(2));
}
