//! Running reductions of f32, f64 and i64, with totals in f64 or i64. Other dtypes are staged.

use alloc::boxed::Box;

use rushlight_kernel::program::Binary;
use rushlight_kernel::{Call, Computed, DType, Launch, Reduction, Spec};

use super::{Group, WIDEST, lines};
use crate::wide::Wide;
use crate::{Level, staged};

/// The cost of an element, where a map's load or store is 1.
const COST: usize = 8;

/// # Safety
/// The group is of the call's operands, and nothing else uses its lines of the output.
type Kernel = unsafe fn(&Group<2>, Reduction);

pub(crate) fn scan(level: Level, reduction: Reduction, dim: usize, call: &Call) -> Box<dyn Launch> {
    let dtype = call.inputs[0].dtype.widened().max(DType::I64);
    let kernel = match Computed::of(dtype) {
        Computed::F32 => kernel::<f32>(reduction),
        Computed::F64 => kernel::<f64>(reduction),
        Computed::I64 | Computed::Bool => kernel::<i64>(reduction),
    };
    let widened = |operand: usize, spec: &Spec| {
        let suits = spec.dtype == dtype || (operand == 1 && reduction.gives_position());
        (!suits).then(|| Spec { dtype, layout: spec.layout.dense_like(&spec.layout.shape) })
    };
    staged::prepare(level, call, &widened, &|call| {
        lines(dim, call, COST, move |group| {
            // SAFETY: `lines` gives each group to one task.
            unsafe { kernel(&group, reduction) };
            Ok(())
        })
    })
}

trait Scanned: Copy + Into<Self::Total> {
    type Total: Wide;
    const DTYPE: DType;
    fn of(total: Self::Total) -> Self;
}

macro_rules! scanned {
    ($($type:ty: $dtype:ident, $total:ty;)*) => {$(
        impl Scanned for $type {
            type Total = $total;
            const DTYPE: DType = DType::$dtype;
            #[inline(always)]
            fn of(total: $total) -> Self {
                total as Self
            }
        }
    )*};
}
scanned! { f32: F32, f64; f64: F64, f64; i64: I64, i64; }

fn kernel<T: Scanned>(reduction: Reduction) -> Kernel {
    // A copy of the loops for each reduction has no choice to make within them.
    macro_rules! for_each {
        ($($name:ident $function:ident),*) => {
            match reduction {
                // SAFETY: a kernel's caller makes the same promise.
                $(Reduction::$name => |group, _| unsafe { $function::<T>(group, Reduction::$name) },)*
            }
        };
    }
    for_each!(Sum totals, Prod totals, Max totals, Min totals, ArgMax winners, ArgMin winners)
}

#[inline(always)]
unsafe fn totals<T: Scanned>(group: &Group<2>, reduction: Reduction) {
    let Group { views: [input, output], lines, len, is_side_by_side } = *group;
    let identity = T::Total::of(reduction.identity(T::DTYPE));
    let op = reduction.combine();
    // SAFETY: the caller vouches for the group.
    unsafe {
        if is_side_by_side {
            let mut totals = [identity; WIDEST];
            for position in 0..len {
                let from = input.at(0, position).cast::<T>();
                let to = output.at(0, position).cast::<T>();
                for (line, total) in totals[..lines].iter_mut().enumerate() {
                    *total = total.combine(op, (*from.add(line)).into());
                    *to.add(line) = T::of(*total);
                }
            }
            return;
        }
        for line in 0..lines {
            let read = |position| -> T::Total { (*input.at(line, position).cast::<T>()).into() };
            let write = |position, total| *output.at(line, position).cast() = T::of(total);
            let mut total = identity;
            let mut position = 0;
            // Each addition waits for the last, so a pair is added first. In f64, no pair of f32
            // can overflow.
            while op == Binary::Add && T::DTYPE == DType::F32 && position + 1 < len {
                let first = read(position);
                let second = read(position + 1);
                write(position, total.combine(op, first));
                total = total.combine(op, first.combine(op, second));
                write(position + 1, total);
                position += 2;
            }
            for position in position..len {
                total = total.combine(op, read(position));
                write(position, total);
            }
        }
    }
}

#[inline(always)]
unsafe fn winners<T: Scanned>(group: &Group<2>, reduction: Reduction) {
    let Group { views: [input, output], lines, len, is_side_by_side } = *group;
    let start = (T::Total::of(reduction.identity(T::DTYPE)), 0);
    let visit = |best: &mut (T::Total, i64), line, position| {
        // SAFETY: the caller vouches for the group.
        unsafe {
            let value = (*input.at(line, position).cast::<T>()).into();
            if !best.0.beats(value, reduction) {
                *best = (value, position as i64);
            }
            *output.at(line, position).cast() = best.1;
        }
    };
    if is_side_by_side {
        let mut best = [start; WIDEST];
        for position in 0..len {
            (0..lines).for_each(|line| visit(&mut best[line], line, position));
        }
    } else {
        for line in 0..lines {
            let mut best = start;
            (0..len).for_each(|position| visit(&mut best, line, position));
        }
    }
}
