//! The convolution functions of cuDNN 9.

use std::ffi::{c_char, c_int, c_void};

super::types! {
    as in cudnn;
    handles {
        cudnnHandle_t = cudnnContext;
        cudnnConvolutionDescriptor_t = cudnnConvolutionStruct;
        cudnnFilterDescriptor_t = cudnnFilterStruct;
        cudnnTensorDescriptor_t = cudnnTensorStruct;
    }
    enums {
        cudnnStatus_t { CUDNN_STATUS_SUCCESS = 0 }
        cudnnConvolutionMode_t { CUDNN_CROSS_CORRELATION = 1 }
        cudnnDataType_t { CUDNN_DATA_FLOAT = 0, CUDNN_DATA_HALF = 2, CUDNN_DATA_BFLOAT16 = 9 }
        cudnnDeterminism_t { CUDNN_DETERMINISTIC = 1 }
        cudnnMathType_t {
            CUDNN_TENSOR_OP_MATH = 1,
            CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION = 2,
            CUDNN_FMA_MATH = 3,
        }
        cudnnTensorFormat_t { CUDNN_TENSOR_NHWC = 1 }
    }
    aliases {
        cudaStream_t = super::driver::CUstream;
        cudnnConvolutionFwdAlgo_t = u32;
        cudnnConvolutionBwdDataAlgo_t = u32;
        cudnnConvolutionBwdFilterAlgo_t = u32;
        cudnnConvolutionBwdDataAlgoPerf_t = cudnnConvolutionFwdAlgoPerf_t;
        cudnnConvolutionBwdFilterAlgoPerf_t = cudnnConvolutionFwdAlgoPerf_t;
    }
    structs {
        cudnnConvolutionFwdAlgoPerf_t {
            algo: u32, status: cudnnStatus_t, time: f32, memory: usize,
            determinism: cudnnDeterminism_t, mathType: cudnnMathType_t, reserved: [c_int; 3],
        }
    }
}

super::functions! {
    type Tensor = cudnnTensorDescriptor_t;
    type Filter = cudnnFilterDescriptor_t;
    type Conv = cudnnConvolutionDescriptor_t;

    struct Cudnn, explained by cudnnGetErrorString: extern "C" fn(u32) -> *const c_char,
    |explain, code| explain(code);

    fn cudnnCreate(handle: *mut cudnnHandle_t);
    fn cudnnSetStream(handle: cudnnHandle_t, stream: cudaStream_t);

    fn cudnnCreateTensorDescriptor(tensor: *mut Tensor);
    fn cudnnDestroyTensorDescriptor(tensor: Tensor);
    fn cudnnSetTensor4dDescriptor(
        tensor: Tensor, format: cudnnTensorFormat_t, dtype: cudnnDataType_t,
        n: c_int, c: c_int, h: c_int, w: c_int,
    );
    fn cudnnCreateFilterDescriptor(filter: *mut Filter);
    fn cudnnDestroyFilterDescriptor(filter: Filter);
    fn cudnnSetFilter4dDescriptor(
        filter: Filter, dtype: cudnnDataType_t, format: cudnnTensorFormat_t,
        k: c_int, c: c_int, h: c_int, w: c_int,
    );
    fn cudnnCreateConvolutionDescriptor(conv: *mut Conv);
    fn cudnnDestroyConvolutionDescriptor(conv: Conv);
    fn cudnnSetConvolution2dDescriptor(
        conv: Conv, padding_h: c_int, padding_w: c_int, stride_h: c_int, stride_w: c_int,
        dilation_h: c_int, dilation_w: c_int, mode: cudnnConvolutionMode_t, total: cudnnDataType_t,
    );
    fn cudnnSetConvolutionGroupCount(conv: Conv, groups: c_int);
    fn cudnnSetConvolutionMathType(conv: Conv, math: cudnnMathType_t);

    fn cudnnGetConvolutionForwardAlgorithm_v7(
        handle: cudnnHandle_t, x: Tensor, w: Filter, conv: Conv, y: Tensor,
        wanted: c_int, found: *mut c_int, results: *mut cudnnConvolutionFwdAlgoPerf_t,
    );
    fn cudnnGetConvolutionForwardWorkspaceSize(
        handle: cudnnHandle_t, x: Tensor, w: Filter, conv: Conv, y: Tensor,
        algorithm: cudnnConvolutionFwdAlgo_t, bytes: *mut usize,
    );
    fn cudnnConvolutionForward(
        handle: cudnnHandle_t, alpha: *const c_void,
        x: Tensor, x_data: *const c_void, w: Filter, w_data: *const c_void,
        conv: Conv, algorithm: cudnnConvolutionFwdAlgo_t, workspace: *mut c_void, bytes: usize,
        beta: *const c_void, y: Tensor, y_data: *mut c_void,
    );

    fn cudnnGetConvolutionBackwardDataAlgorithm_v7(
        handle: cudnnHandle_t, w: Filter, y: Tensor, conv: Conv, x: Tensor,
        wanted: c_int, found: *mut c_int, results: *mut cudnnConvolutionBwdDataAlgoPerf_t,
    );
    fn cudnnGetConvolutionBackwardDataWorkspaceSize(
        handle: cudnnHandle_t, w: Filter, y: Tensor, conv: Conv, x: Tensor,
        algorithm: cudnnConvolutionBwdDataAlgo_t, bytes: *mut usize,
    );
    fn cudnnConvolutionBackwardData(
        handle: cudnnHandle_t, alpha: *const c_void,
        w: Filter, w_data: *const c_void, y: Tensor, y_data: *const c_void,
        conv: Conv, algorithm: cudnnConvolutionBwdDataAlgo_t, workspace: *mut c_void, bytes: usize,
        beta: *const c_void, x: Tensor, x_data: *mut c_void,
    );

    fn cudnnGetConvolutionBackwardFilterAlgorithm_v7(
        handle: cudnnHandle_t, x: Tensor, y: Tensor, conv: Conv, w: Filter,
        wanted: c_int, found: *mut c_int, results: *mut cudnnConvolutionBwdFilterAlgoPerf_t,
    );
    fn cudnnGetConvolutionBackwardFilterWorkspaceSize(
        handle: cudnnHandle_t, x: Tensor, y: Tensor, conv: Conv, w: Filter,
        algorithm: cudnnConvolutionBwdFilterAlgo_t, bytes: *mut usize,
    );
    fn cudnnConvolutionBackwardFilter(
        handle: cudnnHandle_t, alpha: *const c_void,
        x: Tensor, x_data: *const c_void, y: Tensor, y_data: *const c_void,
        conv: Conv, algorithm: cudnnConvolutionBwdFilterAlgo_t, workspace: *mut c_void, bytes: usize,
        beta: *const c_void, w: Filter, w_data: *mut c_void,
    );
}
