//! NVIDIA's own compiler accepts our kernels, for the oldest architecture and for Hopper. The sample
//! is the calls that the suite makes from fixed seeds.
//!
//! Several versions can share the work: with `RUSHLIGHT_SHARE=2/4`, this is the second of four. It
//! compiles the longest kernel of each name for Hopper, and a quarter of all the others.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use rushlight_cuda::{Compiler, Options, backend, sources};
use rushlight_kernel::program::{Builder, Opcode};
use rushlight_kernel::{Backend, Call, Launch, Op, Reference, Result, Spec};
use rushlight_suite::{self as suite, Intercept, OnReference};
use rushlight_system::Lock;

/// An op with its inputs and outputs.
type Noted = (Op, Vec<Spec>, Vec<Spec>);

/// The reference, noting each call that it is offered.
#[derive(Default)]
struct Noting(Lock<Vec<Noted>>);

impl Noting {
    fn note(&self, call: &Call) {
        self.0.lock().push((call.op.clone(), call.inputs.into(), call.outputs.into()));
    }
}

impl Intercept for Noting {
    fn accepts(&self, call: &Call) -> bool {
        self.note(call);
        Reference.accepts(call)
    }
    unsafe fn prepare(&self, call: &Call) -> Result<Box<dyn Launch>> {
        self.note(call);
        // SAFETY: the caller makes the same promise.
        unsafe { Reference.prepare(call) }
    }
}

type Family = fn(&'static dyn Backend, &suite::Options) -> suite::Report;

fn calls(family: Family, cases: usize) -> Vec<Noted> {
    let noting = Box::leak(Box::new(OnReference(Noting::default())));
    family(noting, &suite::Options { cases, elements: 2000, ..suite::Options::default() });
    std::mem::take(&mut noting.0.0.lock())
}

/// One map that does the work of several, since each compilation has a large fixed cost.
fn joined(maps: &[Noted]) -> Noted {
    let flat = |spec: &Spec| Spec::contiguous(spec.dtype, &[1000]);
    let (builder, mut results) = (Builder::default(), Vec::new());
    for (op, inputs, _) in maps {
        let Op::Map(map) = op else { panic!("{op:?} is no map") };
        let values: Vec<_> = inputs.iter().map(|input| builder.input(input.dtype)).collect();
        results.extend(builder.replay(&map.program, |step, _| match step.opcode {
            Opcode::Input(input) => Some(values[input]),
            _ => None,
        }));
    }
    let inputs = maps.iter().flat_map(|map| &map.1).map(flat).collect();
    let outputs = maps.iter().flat_map(|map| &map.2).map(flat).collect();
    (Op::Map(builder.finish(results).into()), inputs, outputs)
}

/// Whether the item with this number falls to this run.
fn is_in_share(item: usize) -> bool {
    let Ok(share) = std::env::var("RUSHLIGHT_SHARE") else { return true };
    let (own, all) = share.split_once('/').unwrap();
    item % all.parse::<usize>().unwrap() + 1 == own.parse::<usize>().unwrap()
}

/// Compiles this run's share of the calls' kernels, and returns the names of all their entry points.
fn compile(calls: &[Noted], architecture: u32, always_wide: bool) -> BTreeSet<String> {
    let options = Options { always_wide, ..Options::default() };
    let texts = calls.iter().flat_map(|(op, inputs, outputs)| {
        match sources(
            &Call { op, inputs, outputs, in_place: &[], constants: &[] },
            architecture,
            options,
        ) {
            Err(_) if matches!(op, Op::Named(_)) => Vec::new(),
            planned => planned.unwrap(),
        }
    });
    let compiler = Compiler::load(13).unwrap();
    let mut texts = Vec::from_iter(texts.collect::<BTreeSet<_>>());
    texts.sort_by_key(|text| Reverse(text.len()));
    let mut names = BTreeSet::new();
    for (number, text) in texts.iter().enumerate() {
        let is_first =
            names.insert(text.split_whitespace().nth(2).unwrap().replace("rushlight_", ""));
        if (is_first && architecture == 90) || is_in_share(number) {
            match compiler.compile(text, architecture) {
                Ok(cubin) => {
                    assert!(cubin.starts_with(b"\x7fELF"), "this is not NVIDIA's compiler")
                }
                Err(error) => panic!("{text}\nfor sm_{architecture}: {error}"),
            }
        }
    }
    names
}

#[test]
#[ignore = "needs NVRTC"]
fn every_opcode_and_conversion_compiles() {
    let maps = [calls(suite::opcodes, 0), calls(suite::casts, 0)].concat();
    let maps: Vec<_> = maps.chunks(24).map(joined).collect();
    for architecture in [75, 90] {
        assert_eq!(compile(&maps, architecture, false), ["map".into()].into());
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn every_kernel_compiles() {
    use suite::*;
    let kernels = [map, reduce, scan, matmul, gather, scatter, write_slice, sort, fold];
    let families = kernels.into_iter().chain([errors, max_pool, norm, softmax, cross_entropy]);
    let count = std::env::var("RUSHLIGHT_CASES").map_or(6, |count| count.parse().unwrap());
    let mut sample: Vec<_> = families.flat_map(|family| calls(family, count)).collect();
    sample.extend(calls(attention, count.max(24)));
    sample.extend(calls(dequantize, count.max(13)));
    sample.extend(calls(quantized_matmul, count));
    sample.extend(calls(projections, count));

    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels")).unwrap();
    let files = folder.map(|entry| entry.unwrap().path());
    let files = files.filter(|file| std::fs::read_to_string(file).unwrap().contains("\nKERNEL(a)"));
    let mut all: BTreeSet<_> =
        files.map(|f| f.file_stem().unwrap().to_string_lossy().into()).collect();
    assert_eq!(compile(&sample, 90, false), all);
    all.retain(|name| !name.starts_with("attention"));
    assert_eq!(compile(&sample, 75, true), all);
}

/// The test runs itself as the process that exits, each time a little later and in another kernel.
#[test]
#[ignore = "needs NVRTC, and a driver or the counting one"]
fn exiting_during_a_compile_does_not_crash() {
    const TRY: &str = "RUSHLIGHT_EXIT_TRY";
    if let Ok(number) = std::env::var(TRY) {
        let number: usize = number.parse().unwrap();
        let maps = calls(suite::opcodes, 0);
        for (op, inputs, outputs) in maps.iter().cycle().skip(7 * number).take(40) {
            let call = Call { op, inputs, outputs, in_place: &[], constants: &[] };
            // SAFETY: the suite made the call, and nothing is launched.
            drop(unsafe { backend(0).unwrap().prepare(&call) }.unwrap());
        }
        std::thread::sleep(Duration::from_millis(number as u64 * 13 % 100));
        std::process::exit(42);
    }
    let tries = std::env::var("RUSHLIGHT_CASES").map_or(3, |count| count.parse().unwrap());
    let cache = std::env::temp_dir().join(format!("rushlight-exit-{}", std::process::id()));
    for number in 0..tries {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--ignored", "exiting_during"]).env(TRY, number.to_string());
        let output = child.env("RUSHLIGHT_CACHE", &cache).output().unwrap();
        _ = std::fs::remove_dir_all(&cache);
        assert_eq!(output.status.code(), Some(42), "try {number}: {output:?}");
    }
}
