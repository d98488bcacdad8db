//! Work beyond what one binding or one dispatch holds, and devices that fail.

use rushlight_kernel::named::Window;
use rushlight_kernel::program::{Binary, Builder};
use rushlight_kernel::{Backend, Buffer, DType, Error, Map, Named, Op, Result, Spec};
use wgpu::{Features, Limits};

use super::calls::{blank, read, run, twos};
use super::options;
use crate::abilities::Abilities;
use crate::runtime::Gpu;

fn open(limits: Option<Limits>) -> &'static Gpu {
    super::open(limits)
}

fn names_a_limit<T>(result: Result<T>) -> bool {
    matches!(result, Err(Error::Unsupported(text)) if text.contains("limit"))
}

#[test]
#[ignore = "needs an adapter"]
fn a_map_goes_past_one_binding_and_one_dispatch() {
    let gpu = open(Some(Limits::defaults()));
    let count = (1 << 25) + 1;
    let result = read(&twos(gpu, count).unwrap()).unwrap();
    assert!(result.len() == count && result.iter().all(|&x| x == 2f32.to_le_bytes()));
}

#[test]
#[ignore = "needs an adapter"]
fn a_vocabulary_is_sorted_in_one_line() {
    let gpu = open(None);
    let count = 150_000;
    let values: Vec<_> = (0..count).rev().flat_map(|x| (x as f32).to_le_bytes()).collect();
    let outputs = [DType::F32, DType::I64].map(|dtype| Spec::contiguous(dtype, &[count]));
    let input = (&outputs[0], &Buffer::from_bytes(gpu, &values).unwrap());
    let sorted = run(gpu, &Op::Sort { dim: 0, descending: false }, &[input], &outputs).unwrap();
    let positions = read(&sorted[1]).unwrap().into_iter().map(i64::from_le_bytes);
    assert!(positions.eq((0..count as i64).rev()));
}

#[test]
#[ignore = "needs an adapter"]
fn kernels_work_across_many_pages_and_dispatches() {
    use rushlight_suite::*;
    let gpu = open(Some(Limits {
        max_storage_buffer_binding_size: 32 << 10,
        max_storage_buffers_per_shader_stage: 16,
        max_compute_workgroups_per_dimension: 13,
        ..Limits::defaults()
    }));
    let options = Options { elements: 6000, ..options(false, 100, 16) };
    for family in [gather, scatter, write_slice, scan, sort, fold] {
        family(gpu, &options);
    }
}

#[test]
#[ignore = "needs an adapter"]
fn what_an_adapter_cannot_hold_is_an_error_that_names_the_limit() {
    let gpu = open(Some(Limits { max_storage_buffer_binding_size: 4096, ..Limits::defaults() }));
    assert!(names_a_limit(blank(gpu, (256 << 20) + 1)));
    assert!(names_a_limit(twos(gpu, 100_000)));
    assert!(names_a_limit(twos(gpu, 1 << 32)));
    let spec = Spec::contiguous(DType::F64, &[]);
    let one = blank(gpu, 8).unwrap();
    let refused = run(
        gpu,
        &Op::Map(Map::identity(DType::F64)),
        &[(&spec, &one)],
        std::slice::from_ref(&spec),
    );
    assert!(matches!(refused, Err(Error::Unsupported(text)) if text.contains("no f64")));
    assert_eq!(read(&twos(gpu, 3).unwrap()), Ok(vec![2f32.to_le_bytes(); 3]));
}

#[test]
#[ignore = "needs an adapter"]
fn the_parameters_have_room_where_all_buffers_share_one_limit() {
    // As on Metal, where both are 29.
    let limits = Limits {
        max_storage_buffers_per_shader_stage: 8,
        max_buffers_and_acceleration_structures_per_shader_stage: 8,
        ..Limits::defaults()
    };
    assert_eq!(Abilities::new(Features::empty(), &limits).bindings, 6);
    let gpu = open(Some(limits));
    let builder = Builder::default();
    let first = builder.input(DType::I64);
    // A division reports faults, and so takes one more binding.
    let quotient =
        (0..5).fold(first, |sum, _| sum + builder.input(DType::I64)).binary(Binary::Div, first);
    let op = Op::Map(builder.finish([quotient]).into());
    let spec = [Spec::contiguous(DType::I64, &[1])];
    let seven = Buffer::from_bytes(gpu, &7i64.to_le_bytes()).unwrap();
    let outputs = run(gpu, &op, &[(&spec[0], &seven); 6], &spec).unwrap();
    assert_eq!(read(&outputs[0]), Ok(vec![6i64.to_le_bytes()]));
}

#[test]
#[ignore = "needs an adapter"]
fn a_very_long_loop_is_right_or_reported() {
    // One thread goes through the whole of a pooling window.
    let gpu = open(None);
    let size = 300;
    let window = Window { size: [size; 2], stride: [1; 2], padding: [0; 2], dilation: [1; 2] };
    let mut last_wins = vec![0f32.to_le_bytes(); size * size];
    last_wins[size * size - 1] = 1f32.to_le_bytes();
    let input = Spec::contiguous(DType::F32, &[1, 1, size, size]);
    let buffer = Buffer::from_bytes(gpu, last_wins.as_flattened()).unwrap();
    let outputs = [DType::F32, DType::U8].map(|dtype| Spec::contiguous(dtype, &[1; 4]));
    let pooled = run(gpu, &Op::Named(Named::MaxPool(window)), &[(&input, &buffer)], &outputs);
    let result = read(&pooled.unwrap()[0]);
    assert!(result == Ok(vec![1f32.to_le_bytes()]) || names_a_limit(result));
}

#[test]
#[ignore = "needs an adapter"]
fn a_steady_loop_allocates_nothing() {
    let gpu = open(None);
    let step = || drop(twos(gpu, 5000).unwrap());
    step();
    let first = gpu.memory();
    (0..300).for_each(|_| step());
    assert_eq!((gpu.memory(), first.in_use), (first, 0));
    gpu.empty_cache();
    assert_eq!((gpu.memory().cached, gpu.synchronize()), (0, Ok(())));
}

#[test]
#[ignore = "needs an adapter"]
fn a_lost_device_is_an_error_and_stays_one() {
    let gpu = open(None);
    let result = twos(gpu, 100).unwrap();
    gpu.device.destroy();
    for _ in 0..2 {
        assert!(matches!(read::<4>(&result), Err(Error::Device(_))));
    }
    assert!(matches!(twos(gpu, 100), Err(Error::Device(_))));
}

/// A software adapter's memory is the process's, so a child with a cap on that really runs out.
#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs a software adapter"]
fn exhausted_memory_is_an_error_and_the_device_goes_on() {
    if std::env::var_os("RUSHLIGHT_CAPPED").is_none() {
        let script = r#"ulimit -d 2000000 && exec "$0" --ignored exhausted_memory"#;
        let mut child = std::process::Command::new("sh");
        child.args(["-c", script]).arg(std::env::current_exe().unwrap());
        let output = child.env("RUSHLIGHT_CAPPED", "1").output().unwrap();
        return assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    }
    let gpu = open(None);
    let blocks: Result<Vec<_>> = (0..64).map(|_| blank(gpu, 512 << 20)).collect();
    assert_eq!(blocks.err(), Some(Error::OutOfMemory { bytes: 512 << 20 }));
    // This size is not in the pool, so the free blocks have to be given back first.
    let _other = blank(gpu, 900 << 20).unwrap();
    assert_eq!(read(&twos(gpu, 3).unwrap()), Ok(vec![2f32.to_le_bytes(); 3]));
}
