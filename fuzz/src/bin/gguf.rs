//! The input follows GGUF's mark.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    rushlight_fuzz::exercise(&[b"GGUF", input]);
});
