//! The input is the pickle and the storages of PyTorch's older form, which has no zip in the way.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let preamble = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.N.";
    rushlight_fuzz::exercise(&[preamble, input]);
});
