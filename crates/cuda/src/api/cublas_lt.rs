//! The functions of cuBLASLt.

use std::ffi::{c_char, c_int, c_void};

use cudarc::cublaslt::sys::{self, *};

type Desc = cublasLtMatmulDesc_t;
type Matrix = cublasLtMatrixLayout_t;
type Preference = cublasLtMatmulPreference_t;

super::functions! {
    CublasLt, explained by cublasLtGetStatusString: extern "C" fn(u32) -> *const c_char,
    |explain, code| explain(code);

    fn cublasLtCreate(handle: *mut cublasLtHandle_t);
    fn cublasLtMatmulDescCreate(desc: *mut Desc, compute: cublasComputeType_t, scale: cudaDataType);
    fn cublasLtMatmulDescDestroy(desc: Desc);
    fn cublasLtMatmulDescSetAttribute(
        desc: Desc, attribute: cublasLtMatmulDescAttributes_t, value: *const c_void, bytes: usize,
    );
    fn cublasLtMatrixLayoutCreate(
        matrix: *mut Matrix, dtype: cudaDataType, rows: u64, columns: u64, pitch: i64,
    );
    fn cublasLtMatrixLayoutDestroy(matrix: Matrix);
    fn cublasLtMatrixLayoutSetAttribute(
        matrix: Matrix, attribute: cublasLtMatrixLayoutAttribute_t,
        value: *const c_void, bytes: usize,
    );
    fn cublasLtMatmulPreferenceCreate(preference: *mut Preference);
    fn cublasLtMatmulPreferenceDestroy(preference: Preference);
    fn cublasLtMatmulPreferenceSetAttribute(
        preference: Preference, attribute: cublasLtMatmulPreferenceAttributes_t,
        value: *const c_void, bytes: usize,
    );
    fn cublasLtMatmulAlgoGetHeuristic(
        handle: cublasLtHandle_t, desc: Desc, a: Matrix, b: Matrix, c: Matrix, d: Matrix,
        preference: Preference,
        wanted: c_int, results: *mut cublasLtMatmulHeuristicResult_t, found: *mut c_int,
    );
    fn cublasLtMatmul(
        handle: cublasLtHandle_t, desc: Desc,
        alpha: *const c_void,
        a: *const c_void, a_layout: Matrix, b: *const c_void, b_layout: Matrix,
        beta: *const c_void,
        c: *const c_void, c_layout: Matrix, d: *mut c_void, d_layout: Matrix,
        algorithm: *const cublasLtMatmulAlgo_t,
        workspace: *mut c_void, workspace_bytes: usize, stream: cudaStream_t,
    );
}
