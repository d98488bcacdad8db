//! Operators on the bits of elements.

use rushlight::{DType, Result, Tensor};

use super::{Call, Operator, many, same, zip};
use crate::error::{bail, ensure};
use crate::wire::{self, code_at};
use crate::{ElementType, Value, proto};

pub(super) const OPERATORS: &[Operator] = &[
    same("BitwiseAnd", |n| n.x(0)?.bitwise_and(n.x(1)?)),
    same("BitwiseOr", |n| n.x(0)?.bitwise_or(n.x(1)?)),
    same("BitwiseXor", |n| n.x(0)?.bitwise_xor(n.x(1)?)),
    same("BitwiseNot", |n| Ok(n.x(0)?.bitwise_not())),
    same("BitShift", shift),
    many("BitCast", |n| {
        let x = n.x(0)?;
        let from = n.element(0)?;
        let to = ElementType::from_code(n.int("to", 0))?;
        ensure!(from.bits() == to.bits(), DType, "{from} and {to} differ in size");
        Ok(vec![from_raw(wire::raw(&x, from)?, x.shape(), to)?])
    }),
    many("Pack", pack),
    many("Unpack", unpack),
];

fn shift(n: &Call) -> Result<Tensor> {
    let element = n.element(0)?;
    let left = n.choice("direction", &["LEFT", "RIGHT"])? == "LEFT";
    zip([&n.x(0)?, &n.x(1)?], |[x, by]| {
        let inside = by.ge(0) & by.lt(i64::from(element.bits()));
        match element {
            _ if left => inside.select(x << by, 0),
            ElementType::U64 => inside.select((x >> by) & !(x.constant(-2) << (63 - by)), 0),
            _ => x >> inside.select(by, 63),
        }
    })
}

fn from_raw(bytes: Vec<u8>, shape: &[usize], element: ElementType) -> Result<Value> {
    let dims = shape.iter().map(|&size| size as i64).collect();
    let stored = proto::Tensor {
        dims,
        data_type: element as i32,
        raw_data: bytes.into(),
        ..Default::default()
    };
    wire::read(&stored, None)
}

/// How codes are packed: as the digits of numbers of `width` bits.
struct Packing {
    radix: u64,
    digits: usize,
    width: u32,
}

impl Packing {
    fn of(n: &Call) -> Result<Self> {
        let (radix, digits) = match (n.integer("bits"), n.integer("radix")) {
            (Some(bits @ 1..=8), None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256)) => (radix, n.count("group_size", None)?),
            _ => bail!(Argument, "it needs bits from 1 to 8, or a radix from 2 to 256"),
        };
        let Some(limit) = radix.checked_pow(digits as u32) else {
            bail!(Argument, "a group is too large")
        };
        Ok(Self { radix: radix as u64, digits, width: (limit - 1).ilog2() + 1 })
    }

    /// The bytes of the words that hold `count` codes.
    fn bytes(&self, count: usize, word: ElementType) -> usize {
        let word = word.bits() as usize;
        (count.div_ceil(self.digits) * self.width as usize).div_ceil(word) * word / 8
    }
}

/// Turns the bytes of each row along the axis into `len` elements of `element`.
fn by_rows(
    n: &Call,
    len: usize,
    element: ElementType,
    f: impl Fn(&[u8]) -> Result<Vec<u8>>,
) -> Result<Vec<Value>> {
    let x = n.x(0)?;
    let from = n.element(0)?;
    let axis = n.axis(-1, x.rank())?;
    let rows = x.movedim(axis, -1)?;
    let bytes = wire::raw(&rows, from)?;
    let row = x.size(axis)? * from.bits() as usize / 8;
    let shape = [&rows.shape()[..x.rank() - 1], &[len]].concat();
    let rows = bytes.chunks(row.max(1));
    let each = len * element.bits() as usize / 8;
    let mut results = crate::memory::with_capacity(rows.len().saturating_mul(each))?;
    for row in rows {
        results.extend(f(row)?);
    }
    let result = from_raw(results, &shape, element)?;
    Ok(vec![result.map(&mut |rows| rows.movedim(-1, axis))?])
}

fn pack(n: &Call) -> Result<Vec<Value>> {
    let packing = Packing::of(n)?;
    let x = n.x(0)?;
    let word = n.element_named("output_type")?.unwrap_or(ElementType::U8);
    let valid = x.dtype() == DType::U8 && matches!(word, ElementType::U8 | ElementType::U32);
    ensure!(valid, DType, "it packs u8 into u8 or u32");
    let bytes = packing.bytes(x.size(n.axis(-1, x.rank())?)?, word);
    let digit = |all: u64, &code: &u8| all.wrapping_mul(packing.radix).wrapping_add(code.into());
    by_rows(n, bytes * 8 / word.bits() as usize, word, |row| {
        let groups = row.chunks(packing.digits).map(|group| group.iter().rev().fold(0, digit));
        let mut packed = wire::pack(groups, packing.width)?;
        packed.resize(bytes, 0);
        Ok(packed)
    })
}

fn unpack(n: &Call) -> Result<Vec<Value>> {
    let packing = Packing::of(n)?;
    let x = n.x(0)?;
    let word = n.element(0)?;
    let count = n.size(1, "count")?;
    ensure!(matches!(word, ElementType::U8 | ElementType::U32), DType, "it unpacks u8 or u32");
    let words = x.size(n.axis(-1, x.rank())?)?;
    let fits = packing.bytes(count, word) * 8 == words * word.bits() as usize;
    ensure!(fits, Shape, "{words} words do not hold {count} codes");
    let Packing { radix, digits, width } = packing;
    by_rows(n, count, ElementType::U8, |row| {
        let code = |at| code_at(row, at / digits, width) / radix.pow((at % digits) as u32) % radix;
        crate::memory::collect((0..count).map(|at| code(at) as u8))
    })
}
