//! The functions of NCCL, for collectives between GPUs.

use std::ffi::{c_char, c_int, c_void};

use cudarc::nccl::sys::{self, *};

super::functions! {
    Nccl, explained by ncclGetErrorString: extern "C" fn(u32) -> *const c_char,
    |explain, code| explain(code);

    fn ncclGetUniqueId(id: *mut ncclUniqueId);
    fn ncclCommInitRank(comm: *mut ncclComm_t, ranks: c_int, id: ncclUniqueId, rank: c_int);
    fn ncclAllReduce(
        from: *const c_void, to: *mut c_void, count: usize, dtype: ncclDataType_t, op: ncclRedOp_t,
        comm: ncclComm_t, stream: cudaStream_t,
    );
    fn ncclReduceScatter(
        from: *const c_void, to: *mut c_void, count: usize, dtype: ncclDataType_t, op: ncclRedOp_t,
        comm: ncclComm_t, stream: cudaStream_t,
    );
    fn ncclAllGather(
        from: *const c_void, to: *mut c_void, count: usize, dtype: ncclDataType_t,
        comm: ncclComm_t, stream: cudaStream_t,
    );
    fn ncclBroadcast(
        from: *const c_void, to: *mut c_void, count: usize, dtype: ncclDataType_t, root: c_int,
        comm: ncclComm_t, stream: cudaStream_t,
    );
}
