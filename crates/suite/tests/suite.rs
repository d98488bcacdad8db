//! The suite passes the reference, and fails backends that are wrong in small ways.

use std::panic::catch_unwind;

use rushlight_kernel::{Backend, Buffer, Call, DType, Launch, Op, Reference, Result, Scalar, Spec};
use rushlight_suite::{Intercept, OnReference, Options, Report};

mod reference {
    rushlight_suite::suite!(
        &super::Reference,
        super::Options { elements: 20_000, ..super::Options::default() }
    );
}

/// The reference, with one fault.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Faulty {
    /// The last element of an f32 result is off by 1 part in 10,000.
    Nudges,
    IgnoresOffsets,
    HidesErrors,
    /// Accepts named ops, and leaves their outputs untouched.
    Pretends,
}

struct FaultyLaunch(Faulty, Option<Box<dyn Launch>>, Spec);

impl Intercept for Faulty {
    fn accepts(&self, call: &Call) -> bool {
        *self == Self::Pretends || Reference.accepts(call)
    }
    unsafe fn prepare(&self, call: &Call) -> Result<Box<dyn Launch>> {
        let mut inputs = call.inputs.to_vec();
        if *self == Self::IgnoresOffsets {
            let forwards = |spec: &&mut Spec| spec.layout.strides.iter().all(|&step| step >= 0);
            inputs.iter_mut().filter(forwards).for_each(|spec| spec.layout.offset = 0);
        }
        // SAFETY: a view that moves to the start of its buffer still lies in it.
        let launch = unsafe { Reference.prepare(&Call { inputs: &inputs, ..*call }) }?;
        let launch = (!matches!(call.op, Op::Named(_))).then_some(launch);
        Ok(Box::new(FaultyLaunch(*self, launch, call.outputs[0].clone())))
    }
}

impl Launch for FaultyLaunch {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        // SAFETY: the caller makes the same promise.
        let result =
            self.1.as_ref().map_or(Ok(()), |launch| unsafe { launch.run(inputs, outputs) });
        if self.0 == Faulty::Nudges && self.2.dtype == DType::F32 {
            let last = (outputs[0].handle() + self.2.bytes() - 4) as *mut u8;
            // SAFETY: the reference's handles are addresses, and this launch owns its outputs.
            let last = unsafe { std::slice::from_raw_parts_mut(last, 4) };
            Scalar::Float(Scalar::load(DType::F32, last).to_f64() * 1.0001).store(DType::F32, last);
        }
        if self.0 == Faulty::HidesErrors { Ok(()) } else { result }
    }
}

type Family = fn(&'static dyn Backend, &Options) -> Report;

fn fails(family: Family, fault: Faulty, takes: &'static [&'static str]) -> bool {
    let options = Options { cases: 40, elements: 500, takes, ..Options::default() };
    catch_unwind(|| family(Box::leak(Box::new(OnReference(fault))), &options)).is_err()
}

#[test]
fn every_kernel_family_notices_a_small_error_and_a_misread_view() {
    use rushlight_suite::*;
    let families = [map, reduce, scan, matmul, gather, scatter, write_slice, sort, fold];
    for (number, family) in families.into_iter().enumerate() {
        for fault in [Faulty::Nudges, Faulty::IgnoresOffsets] {
            assert!(fails(family, fault, &[]), "family {number} passed {fault:?}");
        }
    }
    assert!(fails(opcodes, Faulty::Nudges, &[]) && fails(casts, Faulty::Nudges, &[]));
}

#[test]
fn a_hidden_error_is_noticed() {
    assert!(fails(rushlight_suite::errors, Faulty::HidesErrors, &[]));
    assert!(!fails(rushlight_suite::gather, Faulty::HidesErrors, &[]));
}

#[test]
fn named_ops_are_checked_if_taken_and_missed_if_promised() {
    use rushlight_suite::*;
    for family in
        [conv, max_pool, attention, norm, softmax, cross_entropy, dequantize, quantized_matmul]
    {
        assert!(fails(family, Faulty::Pretends, &[]));
    }
    assert!(fails(softmax, Faulty::HidesErrors, &["softmax"]));
}

#[test]
fn rounding_leaves_few_elements_undetermined() {
    let options = Options { elements: 500, ..Options::default() };
    for family in [rushlight_suite::opcodes, rushlight_suite::map, rushlight_suite::matmul] {
        let report = family(&Reference, &options);
        assert!(report.undetermined * 20 < report.checked, "{report:?}");
    }
}
