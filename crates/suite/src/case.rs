//! One call with its data and what it should give, and the loop that runs a family of them.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rushlight_kernel::{Backend, Buffer, Call, Error, Launch, Op, Reference, Result, Spec};

use crate::array::Array;
use crate::bounds::{self, Bounds};
use crate::draw::Draw;
use crate::{Options, Report, message};

/// What outputs hold before a run, and what lies after their end.
const GARBAGE: u8 = 0x5A;
const MARGIN: usize = 64;
/// The cases that a survey prepares before it runs any, so that their kernels compile side by side.
const AHEAD: usize = 32;
/// The failures after which a test has seen enough.
const MOST_FAILURES: usize = 8;

pub struct Case {
    pub op: Op,
    pub inputs: Vec<Array>,
    pub outputs: Vec<Spec>,
    pub in_place: Vec<(usize, usize)>,
    /// A later input that is given the buffer of an earlier one.
    pub alias: Option<(usize, usize)>,
    /// Whether the backend may decline it.
    pub optional: bool,
    /// For each output, in row-major order and before the cast to its dtype.
    pub expected: Result<Vec<Vec<Bounds>>>,
}

impl Case {
    pub fn new(op: Op, inputs: Vec<Array>, outputs: Vec<Spec>, expected: Vec<Vec<Bounds>>) -> Self {
        let optional = matches!(op, Op::Named(_));
        let expected = Ok(expected);
        Self { op, inputs, outputs, in_place: Vec::new(), alias: None, optional, expected }
    }

    /// A case that must give just what the reference does, be that values or an error.
    pub fn exact(op: Op, inputs: Vec<Array>, outputs: Vec<Spec>) -> Self {
        let mut case = Self::new(op, inputs, outputs, Vec::new());
        let results = case.prepare(&Reference);
        let results = results.and_then(|launch| case.run(&Reference, &*launch));
        case.expected = results.map(|arrays| bounds::exact(&arrays));
        case
    }

    /// Lets outputs overwrite some of the inputs that have their dtype and layout.
    pub fn reusing_inputs(mut self, draw: &mut Draw) -> Self {
        for (output, spec) in self.outputs.iter().enumerate() {
            let mut inputs = self.op.overwritable(output, self.inputs.len());
            let found = inputs.find(|&input| {
                self.inputs[input].spec == *spec
                    && self.alias.is_none_or(|(later, _)| later != input)
                    && self.in_place.iter().all(|&(taken, _)| taken != input)
            });
            if let Some(input) = found
                && !draw.one_in(4)
            {
                self.in_place.push((input, output));
            }
        }
        self
    }

    fn with_call<T>(&self, action: impl FnOnce(&Call) -> T) -> T {
        let inputs: Vec<_> = self.inputs.iter().map(|input| input.spec.clone()).collect();
        let op = &self.op;
        let outputs = &self.outputs[..];
        let in_place = &self.in_place[..];
        action(&Call { op, inputs: &inputs, outputs, in_place, constants: &[] })
    }

    fn prepare(&self, backend: &dyn Backend) -> Result<Box<dyn Launch>> {
        self.with_call(|call| {
            call.check_dtypes().expect("a well-typed case");
            // SAFETY: each family draws only the calls that its op documents.
            unsafe { backend.prepare(call) }
        })
    }

    /// Runs on fresh buffers. Panics if anything but the outputs was written.
    fn run(&self, backend: &'static dyn Backend, launch: &dyn Launch) -> Result<Vec<Array>> {
        let mut before: Vec<_> = self.inputs.iter().map(Array::bytes).collect();
        let mut places = Vec::new();
        for (output, spec) in self.outputs.iter().enumerate() {
            let shared = self.in_place.iter().find(|pair| pair.1 == output);
            places.push(shared.map_or(before.len(), |pair| pair.0));
            before.extend(shared.is_none().then(|| vec![GARBAGE; spec.bytes() + MARGIN]));
        }
        let buffers = before.iter().map(|bytes| Buffer::from_bytes(backend, bytes));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        let mut inputs: Vec<_> = buffers[..self.inputs.len()].iter().collect();
        if let Some((later, earlier)) = self.alias {
            inputs[later] = inputs[earlier];
        }
        let outputs: Vec<_> = places.iter().map(|&place| &buffers[place]).collect();
        // SAFETY: the buffers were made for the specs that the launch was prepared for.
        unsafe { launch.run(&inputs, &outputs) }?;

        let mut after = before.clone();
        for (place, (buffer, bytes)) in buffers.iter().zip(&mut after).enumerate() {
            buffer.read(0, bytes)?;
            let output = places.iter().position(|&other| other == place);
            // A device may have no store narrower than a word.
            let end = output.map_or(0, |output| self.outputs[output].bytes().next_multiple_of(4));
            assert!(bytes.get(end..) == before[place].get(end..), "stray write to buffer {place}");
        }
        let outputs = self.outputs.iter().zip(places);
        Ok(outputs.map(|(spec, place)| Array::from_bytes(spec, &after[place])).collect())
    }

    /// Panics unless the backend declines an optional call, or gives what is expected.
    fn check(&self, backend: &'static dyn Backend, draw: &mut Draw, report: &mut Report) {
        if self.optional && !self.with_call(|call| backend.accepts(call)) {
            return *report.declined.entry(self.op.name()).or_default() += 1;
        }
        *report.accepted.entry(self.op.name()).or_default() += 1;
        let launch = self.prepare(backend).expect("prepare");
        // A compiled plan runs one launch many times.
        for _ in 0..if draw.large { 1 } else { 2 } {
            match (self.run(backend, &*launch), &self.expected) {
                (Ok(found), Ok(expected)) => self.compare(&found, expected, &draw.options, report),
                (found, expected) => {
                    let (found, expected): (Option<Error>, _) = (found.err(), expected.as_ref());
                    assert_eq!(found.as_ref(), expected.err(), "the error is not the one expected");
                    backend.synchronize().expect("an error is reported only once");
                }
            }
        }
        report.passed += 1;
    }

    /// Lets the backend start to compile. Whatever goes wrong here will again in the check.
    fn warm_up(&self, backend: &dyn Backend) {
        _ = catch_unwind(AssertUnwindSafe(|| {
            if !self.optional || self.with_call(|call| backend.accepts(call)) {
                _ = self.prepare(backend);
            }
        }));
    }

    fn compare(&self, found: &[Array], all: &[Vec<Bounds>], options: &Options, tally: &mut Report) {
        for (output, (found, expected)) in found.iter().zip(all).enumerate() {
            let dtype = found.spec.dtype;
            let found = found.values();
            assert_eq!(found.len(), expected.len());
            let stored = |at: usize| expected[at].cast(dtype).flushed(dtype, options);
            let wrong: Vec<_> = (0..found.len()).filter(|&i| !stored(i).allow(found[i])).collect();
            let lines = wrong.iter().take(5).map(|&at| {
                let value = found[at];
                let bounds = stored(at);
                let inputs = self.inputs_at(at);
                format!("\n    element {at} is {value:?}, not {bounds:?}{inputs}")
            });
            let lines = lines.collect::<String>();
            let count = found.len();
            assert!(wrong.is_empty(), "output {output}: {} of {count} wrong{lines}", wrong.len());
            let open = expected.iter().filter(|bounds| matches!(bounds, Bounds::Anything)).count();
            (tally.checked, tally.undetermined) =
                (tally.checked + count - open, tally.undetermined + open);
        }
    }

    fn inputs_at(&self, at: usize) -> String {
        match &self.op {
            Op::Map(map) if map.program.inputs == self.inputs.len() => {
                let values: Vec<_> = self.inputs.iter().map(|x| x.values()[at]).collect();
                format!(", from {values:?}")
            }
            _ => String::new(),
        }
    }

    fn describe(&self) -> String {
        let op = match &self.op {
            Op::Reduce(reduction, map) => format!("{reduction:?} of {}", map.program),
            Op::Map(map) | Op::Matmul(map) => {
                format!("{} {}, counters {:?}", self.op.name(), map.program, map.counters)
            }
            other => format!("{other:?}"),
        };
        let line = |role, spec: &Spec| format!("\n  {role} {} {:?}", spec.dtype, spec.layout);
        let inputs = self.inputs.iter().map(|input| line("in ", &input.spec));
        let operands: String = inputs.chain(self.outputs.iter().map(|x| line("out", x))).collect();
        format!("  {op}{operands}\n  in place {:?}, alias {:?}", self.in_place, self.alias)
    }
}

/// Checks the case that `make` draws from each seed. Outside a survey, it panics if any fails.
pub fn family(
    backend: &'static dyn Backend,
    options: &Options,
    make: impl Fn(&mut Draw) -> Case,
) -> Report {
    let mut report = Report::default();
    let drawn = |&seed: &u64| {
        let mut draw = Draw::new(seed, options);
        (make(&mut draw), draw)
    };
    let seeds: Vec<_> = (options.seed..).take(options.cases).collect();
    for seeds in seeds.chunks(if options.surveys { AHEAD } else { 1 }) {
        let cases: Vec<_> = seeds.iter().map(drawn).collect();
        if options.surveys {
            cases.iter().for_each(|(case, _)| case.warm_up(backend));
        }
        for (case, mut draw) in cases {
            let check = AssertUnwindSafe(|| case.check(backend, &mut draw, &mut report));
            if let Err(panic) = catch_unwind(check) {
                let reason = message(panic);
                report.failures.push(format!("seed {}: {reason}\n{}", draw.seed, case.describe()));
            }
        }
        if !options.surveys && report.failures.len() == MOST_FAILURES {
            break;
        }
    }
    let name = backend.name();
    let failures = report.failures.join("\n");
    assert!(options.surveys || failures.is_empty(), "{name} failed these cases:\n{failures}");
    for name in options.takes.iter().filter(|name| report.declined.contains_key(*name)) {
        assert!(report.accepted.contains_key(name), "every call of {name} was declined");
    }
    report
}
