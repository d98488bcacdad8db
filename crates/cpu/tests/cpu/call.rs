//! Runs one op on bytes.

use rushlight_kernel::{Backend, Buffer, Call, Op, Spec};

pub fn run(
    backend: &'static dyn Backend,
    op: &Op,
    inputs: &[(&Spec, &[u8])],
    outputs: &[&Spec],
) -> Vec<Vec<u8>> {
    let buffers: Vec<_> =
        inputs.iter().map(|(_, bytes)| Buffer::from_bytes(backend, bytes).unwrap()).collect();
    let specs: Vec<_> = inputs.iter().map(|input| input.0.clone()).collect();
    run_on(backend, op, (&specs, &buffers), outputs)
}

pub fn run_on(
    backend: &'static dyn Backend,
    op: &Op,
    (inputs, buffers): (&[Spec], &[Buffer]),
    outputs: &[&Spec],
) -> Vec<Vec<u8>> {
    let outputs: Vec<_> = outputs.iter().copied().cloned().collect();
    let results: Vec<_> =
        outputs.iter().map(|spec| Buffer::new(backend, spec.bytes()).unwrap()).collect();
    let launch = backend.prepare(&Call { op, inputs, outputs: &outputs, in_place: &[] }).unwrap();
    launch.run(&Vec::from_iter(buffers), &Vec::from_iter(&results)).unwrap();
    let read = |buffer: &Buffer| {
        let mut bytes = vec![0; buffer.bytes()];
        backend.read(buffer, 0, &mut bytes).unwrap();
        bytes
    };
    results.iter().map(read).collect()
}

pub fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}
