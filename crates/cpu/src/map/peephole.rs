//! Ways to save a pass over the block. None changes a result by so much as a bit.

use rushlight_kernel::DType;
use rushlight_kernel::program::{Binary, MAX_ARGS, Unary};
use smallvec::SmallVec;

use super::code::{Code, Operation, Place, Slot, Step, Then, Varies};

pub(super) enum Shortcut {
    /// The result is this value.
    Same(Slot),
    /// A step that also does the work of an earlier one, which is then pruned.
    Fused(Operation, SmallVec<[Slot; MAX_ARGS]>),
}

impl Code {
    /// A cheaper way to do an operation on floats. `alone` says whether a value is read only once.
    pub(super) fn shortcut(
        &self,
        operation: Operation,
        args: &[Slot],
        alone: impl Fn(Slot) -> bool,
    ) -> Option<Shortcut> {
        let value = |slot: Slot| self.values[slot as usize];
        let dtype = value(args[args.len() - 1]).dtype;
        if operation == Operation::Binary(Binary::Add)
            && dtype.is_floating_point()
            && let Some(horner) = self.horner(args[0], args[1], &alone)
        {
            return Some(horner);
        }
        if dtype != DType::F32 {
            return None;
        }
        let fused = |operation, args: &[Slot]| Some(Shortcut::Fused(operation, args.into()));
        let sides: &[Then] = match operation {
            Operation::Select => {
                let (op, a, b) = self.source(args[0])?;
                return fused(Operation::Choose(op), &[a, b, args[1], args[2]]);
            }
            // Options such as a slope or a scale are most often 1.
            Operation::Binary(Binary::Mul | Binary::Div) if self.is_one(args[1]) => {
                return Some(Shortcut::Same(args[0]));
            }
            Operation::Unary(Unary::Relu) => &[Then::Relu],
            Operation::Binary(Binary::Add) => &[Then::Add, Then::Add],
            Operation::Binary(Binary::Sub) => &[Then::Sub, Then::SubFrom],
            Operation::Binary(Binary::Mul) => &[Then::Mul, Then::Mul],
            _ => return None,
        };
        sides.iter().enumerate().find_map(|(side, &then)| {
            let (op, a, b) = self.source(args[side])?;
            // A value that is hoisted, or that others read, is better computed on its own.
            let chains = matches!(op, Binary::Add | Binary::Sub | Binary::Mul)
                && value(args[side]).varies == Varies::ALWAYS
                && alone(args[side]);
            if !chains {
                return None;
            }
            let args = [a, b, args[sides.len() - 1 - side]];
            fused(Operation::Chain(op, then), &args[..=sides.len()])
        })
    }

    /// `product + term` as a step of Horner's rule, joined to the steps before it if there is room.
    fn horner(&self, product: Slot, term: Slot, alone: impl Fn(Slot) -> bool) -> Option<Shortcut> {
        let is_inner = |step: &Step| step.varies == Varies::ALWAYS && alone(step.result);
        let step = self.step_of(product)?;
        if step.operation != Operation::Binary(Binary::Mul) || !is_inner(step) {
            return None;
        }
        let [sum, x, ..] = step.args;
        if let Some(earlier) = self.step_of(sum)
            && let Operation::Horner(count) = earlier.operation
            && earlier.args[1] == x
            && earlier.args().len() < MAX_ARGS
            && is_inner(earlier)
        {
            let args = earlier.args().iter().copied().chain([term]);
            return Some(Shortcut::Fused(Operation::Horner(count + 1), args.collect()));
        }
        Some(Shortcut::Fused(Operation::Horner(1), SmallVec::from_slice(&[sum, x, term])))
    }

    /// The step that computes a value.
    pub(super) fn step_of(&self, slot: Slot) -> Option<&Step> {
        // Steps are in the order of their results.
        Some(&self.steps[self.steps.binary_search_by_key(&slot, |step| step.result).ok()?])
    }

    /// The operation and arguments behind a value, if that is a binary one on f32.
    pub(super) fn source(&self, slot: Slot) -> Option<(Binary, Slot, Slot)> {
        let step = self.step_of(slot)?;
        let (Operation::Binary(op), [a, b, ..]) = (step.operation, step.args) else { return None };
        (self.values[a as usize].dtype == DType::F32).then_some((op, a, b))
    }

    fn is_one(&self, slot: Slot) -> bool {
        let Place::Constant(bytes) = self.values[slot as usize].place else { return false };
        bytes.to_ne_bytes()[..4] == 1f32.to_ne_bytes()
    }
}
