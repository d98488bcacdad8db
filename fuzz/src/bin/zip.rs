//! The input is a zipped PyTorch file or a .npz file, after its first two bytes.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    rushlight_fuzz::exercise(&[b"PK", input]);
});
