//! Files that are damaged, and files whose graphs were changed and then given a right checksum.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rushlight::ErrorKind;
use rushlight::io::{Plan, PlanOptions, TensorFile, save_plan};
use rushlight::prelude::*;
use serde_json::{Value, json};

use super::{cases, scratch, stored};

/// A plan's file, taken apart.
#[derive(Clone)]
struct Parts {
    metadata: BTreeMap<String, String>,
    graph: Value,
    /// Each one's dtype, shape and bytes.
    tensors: BTreeMap<String, (String, Vec<usize>, Vec<u8>)>,
}

impl Parts {
    fn of_case(name: &str) -> Result<Self> {
        let (_folder, path) = scratch();
        let case = cases::CASES.iter().find(|case| case.0 == name).unwrap().1;
        let function = |inputs: &[Tensor]| cases::outputs(case, inputs);
        save_plan(&path, function, &cases::inputs()?, PlanOptions::default())?;
        Self::of_file(&TensorFile::open(&path)?)
    }

    fn of_file(file: &TensorFile) -> Result<Self> {
        let mut metadata: BTreeMap<_, _> =
            file.metadata().map(|(key, value)| (key.to_owned(), value.to_string())).collect();
        metadata.remove("rushlight.crc32");
        let graph = serde_json::from_str(&metadata["rushlight.graph"]).unwrap();
        let mut tensors = BTreeMap::new();
        for tensor in file.tensors() {
            let held = (tensor.stored_type().into(), tensor.shape().into(), tensor.to_bytes()?);
            tensors.insert(tensor.name().to_owned(), held);
        }
        Ok(Self { metadata, graph, tensors })
    }

    /// Writes the file as the manual describes it, and opens it.
    fn open(&self) -> Result<Plan> {
        let mut metadata = self.metadata.clone();
        metadata.insert("rushlight.graph".into(), self.graph.to_string());
        let mut sum = crc32fast::Hasher::new();
        let mut add = |field: &[u8]| {
            sum.update(&(field.len() as u64).to_le_bytes());
            sum.update(field);
        };
        metadata.iter().flat_map(|(key, value)| [key, value]).for_each(|text| add(text.as_bytes()));
        let (mut header, mut data) = (json!({}), Vec::new());
        for (name, (dtype, shape, bytes)) in &self.tensors {
            let sizes = Vec::from_iter(shape.iter().flat_map(|&size| (size as u64).to_le_bytes()));
            [name.as_bytes(), dtype.as_bytes(), &sizes, bytes].into_iter().for_each(&mut add);
            let span = [data.len(), data.len() + bytes.len()];
            header[name] =
                json!({ "dtype": dtype.to_uppercase(), "shape": shape, "data_offsets": span });
            data.extend(bytes);
        }
        metadata.insert("rushlight.crc32".into(), format!("{:08x}", sum.finalize()));
        header["__metadata__"] = json!(metadata);
        let header = header.to_string().into_bytes();
        Plan::from_bytes([&(header.len() as u64).to_le_bytes()[..], &header, &data].concat())
    }

    /// The first node whose op has this name.
    fn node(&mut self, op: &str) -> &mut Value {
        let mut nodes = self.graph["nodes"].as_array_mut().unwrap().iter_mut();
        nodes.find(|node| node["op"] == op || node["op"].get(op).is_some()).unwrap()
    }

    #[track_caller]
    fn assert_refused(&self, text: &str) {
        let error = self.open().expect_err(text);
        assert!(error.message().contains(text), "expected {text:?} in: {error}");
    }
}

#[test]
fn any_changed_byte_and_any_cut_is_an_error() -> Result<()> {
    let whole = std::fs::read(stored("step-1.plan"))?;
    for at in 0..whole.len() {
        let mut changed = whole.clone();
        changed[at] ^= 1 << (at % 5);
        // The spaces that pad the header are no part of anything.
        let is_same = whole[at] == b' ' && changed[at].is_ascii_whitespace();
        assert_eq!(Plan::from_bytes(changed).is_ok(), is_same, "byte {at}");
        if at % 16 == 0 {
            assert_eq!(
                Plan::from_bytes(whole[..at].to_vec()).unwrap_err().kind(),
                ErrorKind::Format
            );
        }
    }
    Ok(())
}

#[test]
fn each_broken_condition_is_named() -> Result<()> {
    let huge = json!(u64::MAX / 2);
    let counting =
        json!({ "inputs": ["f32", "f32"], "instructions": [{ "counter": 0 }], "outputs": [2] });
    #[rustfmt::skip]
    let faults = [
        ("sort", "sort", "/inputs/0/0", json!(900), "read before it is written"),
        ("sort", "sort", "/inputs/0/1/2", json!(1), "needs 193 elements, but what it views has 192"),
        ("sort", "sort", "/inputs/0/1/1/3", json!(-1), "from element -5"),
        ("sort", "sort", "/inputs/0/1/1/0", huge.clone(), "pass the limit"),
        ("sort", "sort", "/inputs/0/1/1", json!([1]), "has the strides [1]"),
        ("sort", "sort", "/outputs/0/1/0", huge, "more than the limit"),
        ("sort", "sort", "/outputs/0/1", json!(vec![1; 33]), "limit of 32"),
        ("sort", "sort", "/outputs/0/2/0", json!(1), "is no order"),
        ("sort", "sort", "/outputs/1/0", json!("i32"), "the indices must be i64, not i32"),
        ("sort", "sort", "/op/sort/dim", json!(4), "no dimension 4"),
        ("sort", "sort", "/op", json!("transmute"), "unknown variant `transmute`"),
        ("sort", "map", "/op/map/program/inputs/0", json!("f64"), "cannot take [F32, F64]"),
        ("dtypes", "map", "/op/map/program/inputs/0", json!("f64"), "reads input 0 as f64"),
        ("sort", "map", "/op/map/program/outputs/0", json!(50), "register 50"),
        ("sort", "map", "/op/map/program", counting, "counter 0 of 0"),
        ("sort", "map", "/op/map/program/instructions", json!(vec![json!({ "i64": 0 }); 5000]), "limit of 4096"),
        ("join", "write_slice", "/op/write_slice/regions/1/2", json!(0), "do not cover"),
        ("join", "write_slice", "/op/write_slice/regions/1/1/3", json!(0), "overlaps itself"),
        ("join", "write_slice", "/op/write_slice/regions/1/2", json!(13), "a view needs"),
        ("join", "write_slice", "/op/write_slice/add", json!(true), "neither added nor shifted"),
        ("fold", "fold", "/op/fold/step", json!(2), "do not fit"),
        ("matmul", "matmul", "/outputs/0/0", json!("f16"), "the output must be f32"),
        ("conv", "conv", "/op/conv/groups", json!(0), "into 0 groups"),
        ("conv", "conv", "/op/conv/window/stride/0", json!(0), "a number that is 0"),
        ("conv", "conv", "/outputs/0/2", json!([0, 1, 2, 3]), "channels-last"),
        ("max pool", "max_pool", "/op/max_pool/padding/0", json!(3), "misses the input"),
        ("max pool", "max_pool", "/op/max_pool/size/0", json!(2), "not those of its own pool"),
        ("attention", "attention", "/op/attention/dropout", json!("0"), "do not suit"),
        ("norms", "row", "/op/row/norm/centered", json!(false), "expected 2 input(s)"),
        ("sparse", "sparse_matmul", "/outputs/0/1/1", json!(7), "the output must be [4, 6]"),
        ("recurrence", "recurrence", "/op/recurrence/carried", json!(0), "needs a carried state"),
        ("quantised", "quantized_matmul", "/op/quantized_matmul", json!("q4_0"), "the blocks must be"),
    ];
    for (case, op, pointer, value, text) in faults {
        let mut parts = Parts::of_case(case)?;
        parts.open()?;
        *parts.node(op).pointer_mut(pointer).unwrap() = value;
        parts.assert_refused(text);
    }
    Ok(())
}

#[test]
fn the_graph_must_agree_with_the_tensors_and_the_version() -> Result<()> {
    let whole = Parts::of_file(&TensorFile::open(stored("step-1.plan"))?)?;
    let changed = |change: fn(&mut Parts)| {
        let mut parts = whole.clone();
        change(&mut parts);
        parts
    };
    changed(|parts| _ = parts.tensors.remove("model.bias")).assert_refused("\"model.bias\"");
    changed(|parts| parts.tensors.get_mut("model.bias").unwrap().0 = "i32".into())
        .assert_refused("cannot be i32");
    changed(|parts| parts.graph["writes"][0][0] = json!(0)).assert_refused("new value");
    changed(|parts| parts.graph["writes"][0] = parts.graph["writes"][1].clone())
        .assert_refused("two new values");
    changed(|parts| _ = parts.metadata.insert("rushlight.plan".into(), "2".into()))
        .assert_refused("version \"2\"");
    Ok(())
}

#[test]
fn a_bool_is_0_or_1_whatever_byte_the_file_has() -> Result<()> {
    let (_folder, path) = scratch();
    let flags = Variable::buffer(tensor![true, false])?;
    save_plan(&path, || flags.get().to(DType::I64), (), PlanOptions::default())?;
    let mut parts = Parts::of_file(&TensorFile::open(&path)?)?;
    parts.tensors.get_mut("unnamed.0").unwrap().2 = vec![200, 0];
    assert_eq!(parts.open()?.run(&[])?[0].to_vec::<i64>()?, [1, 0]);
    Ok(())
}

struct Draw(u64);

impl Draw {
    fn below(&mut self, count: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % count
    }
}

/// The JSON pointer of everything inside `value`.
fn places(value: &Value, at: &str, found: &mut Vec<String>) {
    let children: Vec<(String, &Value)> = match value {
        Value::Array(items) => {
            items.iter().enumerate().map(|(i, item)| (format!("{at}/{i}"), item)).collect()
        }
        Value::Object(fields) => {
            fields.iter().map(|(key, item)| (format!("{at}/{key}"), item)).collect()
        }
        _ => Vec::new(),
    };
    for (pointer, child) in children {
        places(child, &pointer, found);
        found.push(pointer);
    }
}

/// Changes one part of the graph to something of the same form, so that it still parses.
fn mutate(graph: &mut Value, draw: &mut Draw) {
    let mut all = Vec::new();
    places(graph, "", &mut all);
    let pointer = &all[draw.below(all.len())];
    let form = |pointer: &str| pointer.replace(|letter: char| letter.is_ascii_digit(), "");
    let alike = Vec::from_iter(all.iter().filter(|other| form(other) == form(pointer)));
    let donor = graph.pointer(alike[draw.below(alike.len())]).unwrap().clone();
    let place = graph.pointer_mut(pointer).unwrap();
    match place {
        Value::Number(number) => {
            let old = number.as_i64().unwrap();
            let choices = [
                0,
                1,
                old - 1,
                old + 1,
                old / 2,
                old.saturating_mul(2),
                -old,
                1 << 41,
                i64::MAX - 1,
            ];
            *place = choices[draw.below(choices.len())].into();
        }
        Value::Bool(flag) => *flag = !*flag,
        Value::String(text) if DType::ALL.iter().any(|dtype| dtype.name() == text) => {
            *text = DType::ALL[draw.below(DType::ALL.len())].name().into();
        }
        Value::Array(items) if !items.is_empty() && draw.below(2) == 0 => {
            let [first, second] = [(); 2].map(|()| draw.below(items.len()));
            match draw.below(3) {
                0 => _ = items.remove(first),
                1 => items.insert(first, items[second].clone()),
                _ => items.swap(first, second),
            }
        }
        _ => *place = donor,
    }
}

/// What the plan gives on ones, if it opens and runs.
fn outcome(parts: &Parts) -> Option<Vec<Vec<f64>>> {
    let plan = parts.open().ok()?;
    let [x, ids] = cases::inputs().unwrap();
    let outputs = plan.run(&[x, ids]).ok()?;
    Some(outputs.iter().map(|output| output.to_vec().unwrap()).collect())
}

/// The reference checks every address and starts from zeros. So a kernel that strays on the CPU, or
/// reads what nothing wrote, shows as a panic there or as a difference.
#[test]
fn a_mutated_graph_is_refused_or_means_the_same_to_the_cpu_and_the_reference() -> Result<()> {
    let rounds = std::env::var("RUSHLIGHT_CASES").map_or(40, |text| text.parse().unwrap());
    let (mut draw, mut ran, mut refused) = (Draw(rounds), 0, 0);
    for &(name, _) in cases::CASES {
        let whole = Parts::of_case(name)?;
        for _ in 0..rounds {
            let mut parts = whole.clone();
            mutate(&mut parts.graph, &mut draw);
            let outcomes = catch_unwind(AssertUnwindSafe(|| {
                let tuned = outcome(&parts)?;
                Some((tuned, Device::reference().scope(|| outcome(&parts)).unwrap()))
            }));
            let Some((tuned, plain)) =
                outcomes.unwrap_or_else(|_| panic!("{name}: {}", parts.graph))
            else {
                refused += 1;
                continue;
            };
            for (found, expected) in tuned.iter().zip(&plain) {
                let finite = expected.iter().filter(|value| value.is_finite());
                let size = finite.fold(1.0, |size: f64, value| size.max(value.abs()));
                // The CPU rounds the input of a product on blocks, and the reference does not.
                let tolerance = size * if name == "quantised" { 0.1 } else { 1e-2 };
                let is_close = |(a, b): (&f64, &f64)| {
                    (a - b).abs() <= tolerance || !(a.is_finite() || b.is_finite())
                };
                assert!(
                    found.len() == expected.len() && found.iter().zip(expected).all(is_close),
                    "{name}: {found:?} is not {expected:?} in {}",
                    parts.graph
                );
            }
            ran += 1;
        }
    }
    println!("{ran} ran, and {refused} were refused");
    assert!(ran * 10 > refused && refused > ran, "{ran} ran, and {refused} were refused");
    Ok(())
}
