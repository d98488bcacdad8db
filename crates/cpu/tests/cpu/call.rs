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
    let blank = |spec: &Spec| Buffer::from_bytes(backend, &vec![0; spec.bytes()]).unwrap();
    let results: Vec<_> = outputs.iter().map(blank).collect();
    let call = Call { op, inputs, outputs: &outputs, in_place: &[], constants: &[] };
    let (buffers, written) = (Vec::from_iter(buffers), Vec::from_iter(&results));
    // SAFETY: each test gives its op the operands that it documents, in buffers that hold them.
    unsafe { backend.prepare(&call).unwrap().run(&buffers, &written) }.unwrap();
    let read = |buffer: &Buffer| {
        let mut bytes = vec![0; buffer.bytes()];
        buffer.read(0, &mut bytes).unwrap();
        bytes
    };
    results.iter().map(read).collect()
}

pub fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}
