//! The input follows IDX's two zeros.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    rushlight_fuzz::exercise(&[&[0, 0], input]);
});
