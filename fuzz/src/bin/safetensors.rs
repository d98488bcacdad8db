//! The input is a header, a zero, and the data.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let (header, data) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    rushlight_fuzz::exercise(&[&(header.len() as u64).to_le_bytes(), header, data]);
});
