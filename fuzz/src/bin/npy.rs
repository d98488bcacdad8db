//! The input is the header of a .npy file, and serves as its data too.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let len = (input.len() as u32).to_le_bytes();
    rushlight_fuzz::exercise(&[b"\x93NUMPY\x02\x00", &len, input, input]);
});
