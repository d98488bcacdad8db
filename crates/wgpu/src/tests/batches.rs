//! How work is cut into dispatches and submissions, and what happens if the driver drops some.

use rushlight_kernel::op::{Background, Shift, WriteSlice};
use rushlight_kernel::program::Builder;
use rushlight_kernel::{Backend, Buffer, DType, Error, Layout, Map, Op, Reduction, Spec};
use wgpu::{Features, Limits};

use super::calls::{call, plus_one, read, run, twos};
use super::{as_if_large, open};
use crate::abilities::Abilities;
use crate::kernels;
use crate::plan::{Command, Grid};
use crate::runtime::Gpu;

fn abilities() -> Abilities {
    Abilities::new(Features::empty(), &Limits::defaults())
}

fn dispatches(op: &Op, inputs: &[Spec], outputs: &[Spec]) -> Vec<Grid> {
    let steps = kernels::plan(&call(op, inputs, outputs), abilities()).unwrap().steps;
    let grids = steps.into_iter().flat_map(|step| match step {
        Command::Dispatch { grids, .. } => grids,
        Command::Copy { .. } => Vec::new(),
    });
    grids.collect()
}

fn floats(shape: &[usize]) -> Spec {
    Spec::contiguous(DType::F32, shape)
}

#[test]
fn a_product_that_would_meet_the_watchdog_is_cut() {
    let square = [floats(&[4096, 4096]), floats(&[4096, 4096])];
    let grids = dispatches(&Op::Matmul(Map::identity(DType::F32)), &square, &square[..1]);
    assert_eq!(grids.iter().map(|grid| grid.groups).sum::<u32>(), 32 * 64);
    assert!(grids.iter().all(|grid| grid.work <= abilities().batch_work));
    assert!(grids.iter().map(|grid| grid.work).sum::<u64>() >= 4096u64.pow(3));
}

#[test]
fn a_matvec_a_concatenation_two_sums_and_small_maps_are_one_dispatch_each() {
    let product = Op::Matmul(Map::identity(DType::F32));
    let operands = [floats(&[1, 4096]), floats(&[4096, 4096])];
    assert_eq!(dispatches(&product, &operands, &operands[..1]).len(), 1);

    let whole = floats(&[5, 6]);
    let regions = [0, 2, 4].map(|start| whole.layout.slice(1, start, 2, 1)).into();
    let background = Background::Covered;
    let joining = Op::WriteSlice(WriteSlice { background, regions, add: false, shift: None });
    assert_eq!(dispatches(&joining, &[(); 3].map(|()| floats(&[5, 2])), &[whole]).len(), 1);

    let builder = Builder::default();
    let x = builder.input(DType::F32);
    let moments = Op::Reduce(Reduction::Sum, builder.finish([x, x * x]).into());
    let sums = [floats(&[1, 64]), floats(&[1, 64])];
    assert_eq!(dispatches(&moments, &[floats(&[256, 64])], &sums).len(), 1);

    let sizes = [floats(&[5]), floats(&[64, 3]), floats(&[700])];
    assert_eq!(dispatches(&plus_one(DType::F32), &sizes, &sizes).len(), 1);
}

#[test]
#[ignore = "needs an adapter"]
fn maps_that_share_a_dispatch_keep_to_their_own_operands() {
    let gpu: &Gpu = open(None);
    let lengths = [5, 0, 300, 1, 70];
    let values = |length: usize, added: usize| {
        (0..length).map(move |i| ((length + i + added) as f32).to_le_bytes())
    };
    let specs = lengths.map(|length| floats(&[length]));
    let buffers = lengths.map(|length| {
        Buffer::from_bytes(gpu, &values(length, 0).flatten().collect::<Vec<_>>()).unwrap()
    });
    let inputs: Vec<_> = specs.iter().zip(&buffers).collect();
    let outputs = run(gpu, &plus_one(DType::F32), &inputs, &specs).unwrap();
    for (output, length) in outputs.iter().zip(lengths) {
        assert_eq!(read(output), Ok(values(length, 1).collect()));
    }
}

#[test]
#[ignore = "needs an adapter"]
fn submissions_are_cut_by_their_work() {
    let gpu = open(None);
    gpu.abilities.batch_work = 1 << 18;
    let gpu = as_if_large(gpu);
    let submissions = || {
        let before = gpu.with_batch(|batch| batch.number());
        let result = read(&twos(gpu, 10_000).unwrap());
        assert_eq!(result, Ok(vec![2f32.to_le_bytes(); 10_000]));
        gpu.with_batch(|batch| batch.number()) - before
    };
    assert_eq!(submissions(), 1);
    // Each kernel has ten groups, two of which are that much work.
    gpu.with_batch(|batch| batch.most_work = gpu.abilities.batch_work);
    assert_eq!(submissions(), 10);
}

#[test]
#[ignore = "needs an adapter"]
fn abandoned_work_is_an_error_and_not_stale_numbers() {
    let dispatching = |gpu: &'static Gpu| drop(twos(gpu, 100).unwrap());
    let copying = |gpu: &'static Gpu| {
        gpu.with_batch(|batch| {
            batch.copy((batch.faults.clone(), 0), (batch.staging[0].clone(), 0), 4)
        })
    };
    let works: [&dyn Fn(&'static Gpu); 2] = [&dispatching, &copying];
    for work in works {
        let gpu: &Gpu = open(None);
        let earlier = twos(gpu, 100).unwrap();
        assert_eq!(gpu.synchronize(), Ok(()));
        work(gpu);
        gpu.with_batch(|batch| batch.abandon());
        for _ in 0..2 {
            let result = read::<4>(&earlier);
            assert!(matches!(result, Err(Error::Device(text)) if text.contains("abandoned")));
        }
    }
}

#[test]
#[ignore = "needs an adapter"]
fn a_bad_shift_of_an_empty_piece_is_reported() {
    let gpu: &Gpu = open(None);
    let op = Op::WriteSlice(WriteSlice {
        background: Background::Zeros,
        regions: vec![Layout::contiguous(&[0])],
        add: false,
        shift: Some(Shift { stride: 1, size: 4 }),
    });
    for (amount, expected) in
        [(3i64, Ok(())), (4, Err(Error::IndexOutOfRange { index: 4, size: 4 }))]
    {
        let piece = (&floats(&[0]), &Buffer::from_bytes(gpu, &[]).unwrap());
        let amount = Buffer::from_bytes(gpu, &amount.to_le_bytes()).unwrap();
        let shift = (&Spec::contiguous(DType::I64, &[]), &amount);
        run(gpu, &op, &[piece, shift], &[floats(&[3])]).unwrap();
        assert_eq!(gpu.synchronize(), expected);
    }
}

#[test]
#[ignore = "needs an adapter"]
fn calls_that_differ_only_in_their_op_do_not_share_a_plan() {
    let gpu: &Gpu = open(None);
    let input = (&floats(&[3]), &twos(gpu, 3).unwrap());
    let results = [(Reduction::Sum, 6f32), (Reduction::Prod, 8.0), (Reduction::Sum, 6.0)];
    for (reduction, expected) in results {
        let op = Op::Reduce(reduction, Map::identity(DType::F32));
        let outputs = run(gpu, &op, &[input], &[floats(&[1])]).unwrap();
        assert_eq!(read(&outputs[0]), Ok(vec![expected.to_le_bytes()]));
    }
}
