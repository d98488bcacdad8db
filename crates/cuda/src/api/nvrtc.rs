//! The functions of NVRTC, the compiler that needs no toolkit.

use std::ffi::{c_char, c_int};

super::types! {
    as in nvrtc;
    handles {
        nvrtcProgram = _nvrtcProgram;
    }
    enums {}
    aliases {}
    structs {}
}

super::functions! {
    struct Nvrtc, explained by nvrtcGetErrorString: extern "C" fn(u32) -> *const c_char,
    |explain, code| explain(code);

    fn nvrtcVersion(major: *mut c_int, minor: *mut c_int);
    fn nvrtcGetNumSupportedArchs(count: *mut c_int);
    fn nvrtcGetSupportedArchs(architectures: *mut c_int);
    fn nvrtcCreateProgram(
        program: *mut nvrtcProgram, source: *const c_char, name: *const c_char,
        header_count: c_int, headers: *const *const c_char, header_names: *const *const c_char,
    );
    fn nvrtcCompileProgram(program: nvrtcProgram, count: c_int, options: *const *const c_char);
    fn nvrtcGetProgramLogSize(program: nvrtcProgram, bytes: *mut usize);
    fn nvrtcGetProgramLog(program: nvrtcProgram, log: *mut c_char);
    fn nvrtcGetCUBINSize(program: nvrtcProgram, bytes: *mut usize);
    fn nvrtcGetCUBIN(program: nvrtcProgram, cubin: *mut c_char);
    fn nvrtcDestroyProgram(program: *mut nvrtcProgram);
}
