//! What AMD's compiler makes of the hot shaders, as planned for the adapter that RADV describes.

use rushlight_kernel::named::{Conv, Window};
use rushlight_kernel::{DType, Map, Named, Op, Quant, Spec};

use super::calls::{call, channels_last, matrix};
use super::radv::Radv;
use crate::abilities::Abilities;
use crate::kernels;
use crate::plan::Command;
use crate::runtime::adapters::found;

const FAMILY: &str = "RADV_FORCE_FAMILY";
const HEADING: &str = "\n=== ";

struct Case {
    name: String,
    op: Op,
    inputs: Vec<Spec>,
    output: Spec,
    /// The multiply-adds of a thread in one turn of the main loop.
    each_turn: usize,
    /// The turns that the loop inside that one makes.
    inner_turns: usize,
    /// The most instructions for each multiply-add.
    budget: f64,
}

impl Case {
    fn tiled(name: String, op: Op, inputs: [Spec; 2], output: Spec, budget: f64) -> Self {
        let tall = output.layout.numel() >= 1 << 20;
        let each_turn = 16 * if tall { 32 } else { 16 };
        Self { name, op, inputs: inputs.into(), output, each_turn, inner_turns: 4, budget }
    }

    fn matvec(name: String, op: Op, inputs: [Spec; 2], step: usize, budget: f64) -> Self {
        let output = Spec::contiguous(inputs[0].dtype, &[1, 4096]);
        Self {
            name,
            op,
            inputs: inputs.into(),
            output,
            each_turn: 4 * step,
            inner_turns: 0,
            budget,
        }
    }
}

fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    let product = |dtype| Op::Matmul(Map::identity(dtype));
    let tiled = [
        ("f32 layer", DType::F32, 2048, [true, false]),
        ("f32 input gradient", DType::F32, 2048, [true, true]),
        ("f32 weight gradient", DType::F32, 2048, [false, true]),
        ("f32 layer of odd sizes", DType::F32, 2047, [true, false]),
        ("f32 small layer", DType::F32, 256, [true, false]),
        ("f16 layer", DType::F16, 2048, [true, false]),
        ("bf16 layer", DType::BF16, 2048, [true, false]),
    ];
    for (name, dtype, size, by_rows) in tiled {
        let inputs = by_rows.map(|by_rows| matrix(dtype, [size; 2], by_rows));
        let output = matrix(dtype, [size; 2], true);
        cases.push(Case::tiled(format!("matmul, {name}"), product(dtype), inputs, output, 2.0));
    }

    let window = Window { size: [3; 2], stride: [1; 2], padding: [1; 2], dilation: [1; 2] };
    let op = Op::Named(Named::Conv(Conv { window, groups: 1 }, Map::identity(DType::F32)));
    let image = channels_last(DType::F32, [32, 64, 56, 56]);
    let inputs = [image.clone(), Spec::contiguous(DType::F32, &[64, 64, 3, 3])];
    cases.push(Case::tiled("convolution".into(), op, inputs, image, 2.2));

    for dtype in [DType::F32, DType::F16, DType::BF16] {
        let inputs = [matrix(dtype, [1, 4096], true), matrix(dtype, [4096; 2], false)];
        cases.push(Case::matvec(format!("matvec, {dtype}"), product(dtype), inputs, 4, 6.0));
    }

    let quantized = |format: Quant, rows: usize| {
        let blocks = [4096, 4096 / format.block_len(), format.block_bytes()];
        let inputs = [matrix(DType::F32, [rows, 4096], true), Spec::contiguous(DType::U8, &blocks)];
        (Op::Named(Named::QuantizedMatmul(format, Map::identity(DType::F32))), inputs)
    };
    for &format in Quant::ALL {
        let (op, inputs) = quantized(format, 1);
        cases.push(Case::matvec(format!("matvec, {format}"), op, inputs, 16, 12.0));
    }
    let (op, inputs) = quantized(Quant::Q4K, 512);
    let output = matrix(DType::F32, [512, 4096], true);
    cases.push(Case::tiled("matmul, q4_k".into(), op, inputs, output, 2.0));
    cases
}

/// The instructions of a listing, and the loops among them as ranges of those.
struct Listing<'a> {
    instructions: Vec<&'a str>,
    loops: Vec<std::ops::Range<usize>>,
}

impl<'a> Listing<'a> {
    fn parse(text: &'a str) -> Self {
        let mut listing = Self { instructions: Vec::new(), loops: Vec::new() };
        let mut labels = std::collections::HashMap::new();
        let (_, disassembly) = text.split_once("\ndisasm:\n").expect("RADV's disassembly");
        for line in disassembly.lines() {
            let mut words = line.split_whitespace();
            let Some(first) = words.next() else { continue };
            if let Some(label) = first.strip_suffix(':') {
                labels.insert(label, listing.instructions.len());
            } else if line.starts_with('\t') {
                listing.instructions.push(first);
                // A branch to a label that has been seen goes back.
                if let Some(&start) = words.next().and_then(|target| labels.get(target)) {
                    listing.loops.retain(|other| other.start != start);
                    listing.loops.push(start..listing.instructions.len());
                }
            }
        }
        listing
    }

    fn multiply_adds(&self, range: &std::ops::Range<usize>) -> usize {
        let kinds = ["v_fma", "v_mac_f32", "v_mad_f32", "v_mul_f32"];
        let multiplies = |name: &&&str| kinds.iter().any(|kind| name.starts_with(kind));
        self.instructions[range.clone()].iter().filter(multiplies).count()
    }

    /// All that one turn of the main loop runs, if it takes every branch: loads, barriers, waits
    /// and scalar instructions too.
    fn instructions_each_turn(&self, case: &Case) -> usize {
        let main = self.loops.iter().max_by_key(|range| (self.multiply_adds(range), range.len()));
        let main = main.expect("a loop");
        let inner: Vec<_> = (self.loops.iter())
            .filter(|range| *range != main && main.contains(&range.start))
            .collect();
        assert_eq!(inner.len(), usize::from(case.inner_turns > 0), "loops inside {}", case.name);
        let repeats = case.inner_turns.saturating_sub(1);
        let repeated_multiplies: usize = inner.iter().map(|range| self.multiply_adds(range)).sum();
        let found = self.multiply_adds(main) + repeats * repeated_multiplies;
        assert!(found >= case.each_turn, "{}: a turn has only {found} multiply-adds", case.name);
        main.len() + repeats * inner.iter().map(|range| range.len()).sum::<usize>()
    }
}

fn statistic(text: &str, name: &str) -> usize {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    value.and_then(|value| value.split(' ').next()?.parse().ok()).expect(name)
}

/// What the child process does. RADV prints each shader as it compiles it.
fn compile_cases() {
    let adapter = &pollster::block_on(found())[0];
    assert_eq!(adapter.get_info().driver, "radv");
    let abilities = Abilities::new(adapter.features(), &adapter.limits()).on(&adapter.get_info());
    let radv = Radv::open();
    for case in cases() {
        eprintln!("{HEADING}{}", case.name);
        let plan = kernels::plan(&call(&case.op, &case.inputs, &[case.output]), abilities).unwrap();
        let Command::Dispatch { shader, .. } = &plan.steps[0] else { panic!("a copy") };
        radv.compile(shader);
    }
}

#[test]
#[ignore = "needs Mesa's RADV, but no GPU"]
fn hot_loops_are_within_their_budgets_on_amd() {
    if std::env::var_os(FAMILY).is_some() {
        return compile_cases();
    }
    let output = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--ignored", "--nocapture", "hot_loops_are_within"])
        .env(FAMILY, "navi21")
        .env("RADV_DEBUG", "shaders,shaderstats,nocache")
        .env("WGPU_BACKEND", "vulkan")
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stderr);
    let sections: Vec<_> = printed.split(HEADING).skip(1).collect();
    assert!(output.status.success() && sections.len() == cases().len(), "{printed}");

    let mut over = Vec::new();
    for (case, text) in cases().iter().zip(sections) {
        let each = Listing::parse(text).instructions_each_turn(case) as f64 / case.each_turn as f64;
        let registers = statistic(text, "VGPRs");
        let scratch = statistic(text, "Scratch size");
        println!("{:32} {each:5.2} instructions each, {registers:3} registers", case.name);
        // Apple's and Intel's GPUs give a thread 128 registers.
        if each > case.budget || registers > 128 || scratch > 0 {
            over.push(case.name.clone());
        }
    }
    assert!(over.is_empty(), "over budget: {over:?}");
}
