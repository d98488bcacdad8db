//! The input is an ONNX model. Its second half is also read as each of the model's inputs.

#![no_main]

use rushlight_onnx::Model;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // A valid model may run for ever or ask for any memory, so it is loaded but not run.
    let Ok(model) = Model::from_bytes(input) else { return };
    drop(format!("{model:?}"));
    for port in model.inputs() {
        drop(port.decode(input[input.len() / 2..].to_vec()).and_then(|value| port.encode(&value)));
    }
});
