//! The graph API of cuDNN 9, in which everything is a descriptor with attributes.

#![cfg_attr(not(test), allow(dead_code, reason = "only tests describe a GPU that is not there"))]

use std::ffi::{c_char, c_int, c_void};

super::types! {
    as in cudnn;
    handles {
        cudnnHandle_t = cudnnContext;
    }
    enums {
        libraryPropertyType { MAJOR_VERSION = 0, MINOR_VERSION = 1 }
        cudnnDataType_t {
            CUDNN_DATA_FLOAT = 0,
            CUDNN_DATA_HALF = 2,
            CUDNN_DATA_BFLOAT16 = 9,
        }
        cudnnConvolutionMode_t { CUDNN_CROSS_CORRELATION = 1 }
        cudnnPointwiseMode_t { CUDNN_POINTWISE_CMP_GE = 303 }
        cudnnBackendAttributeName_t {
            CUDNN_ATTR_CONVOLUTION_COMP_TYPE = 100,
            CUDNN_ATTR_CONVOLUTION_CONV_MODE = 101,
            CUDNN_ATTR_CONVOLUTION_DILATIONS = 102,
            CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES = 103,
            CUDNN_ATTR_CONVOLUTION_POST_PADDINGS = 104,
            CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS = 105,
            CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS = 106,
            CUDNN_ATTR_ENGINEHEUR_MODE = 200,
            CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH = 201,
            CUDNN_ATTR_ENGINEHEUR_RESULTS = 202,
            CUDNN_ATTR_ENGINEHEUR_DEVICEPROP = 204,
            CUDNN_ATTR_ENGINECFG_ENGINE = 300,
            CUDNN_ATTR_ENGINECFG_KNOB_CHOICES = 302,
            CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE = 303,
            CUDNN_ATTR_EXECUTION_PLAN_HANDLE = 400,
            CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG = 401,
            CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE = 402,
            CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP = 407,
            CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE = 600,
            CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE = 601,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA = 700,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA = 701,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC = 702,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W = 703,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X = 704,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y = 705,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA = 706,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA = 707,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC = 708,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W = 709,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX = 710,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY = 711,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA = 712,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA = 713,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC = 714,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW = 715,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X = 716,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY = 717,
            CUDNN_ATTR_OPERATIONGRAPH_HANDLE = 800,
            CUDNN_ATTR_OPERATIONGRAPH_OPS = 801,
            CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT = 900,
            CUDNN_ATTR_TENSOR_DATA_TYPE = 901,
            CUDNN_ATTR_TENSOR_DIMENSIONS = 902,
            CUDNN_ATTR_TENSOR_STRIDES = 903,
            CUDNN_ATTR_TENSOR_UNIQUE_ID = 906,
            CUDNN_ATTR_TENSOR_IS_VIRTUAL = 907,
            CUDNN_ATTR_TENSOR_IS_BY_VALUE = 908,
            CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS = 1000,
            CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS = 1001,
            CUDNN_ATTR_VARIANT_PACK_WORKSPACE = 1003,
            CUDNN_ATTR_ENGINE_NUMERICAL_NOTE = 1303,
            CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE = 1305,
            CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION = 2702,
            CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC = 2800,
            CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC = 2801,
            CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC = 2802,
            CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC = 2803,
            CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC = 2805,
            CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH = 2811,
            CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH_INPUT_UID = 2812,
            CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH_OUTPUT_UID = 2813,
            CUDNN_ATTR_OPERATION_SDPA_FWD_SOFTMAX_DESC = 2814,
            CUDNN_ATTR_OPERATION_SDPA_BWD_QDESC = 2851,
            CUDNN_ATTR_OPERATION_SDPA_BWD_KDESC = 2852,
            CUDNN_ATTR_OPERATION_SDPA_BWD_VDESC = 2853,
            CUDNN_ATTR_OPERATION_SDPA_BWD_ODESC = 2854,
            CUDNN_ATTR_OPERATION_SDPA_BWD_STATSDESC = 2855,
            CUDNN_ATTR_OPERATION_SDPA_BWD_SCALEDESC = 2856,
            CUDNN_ATTR_OPERATION_SDPA_BWD_DQDESC = 2859,
            CUDNN_ATTR_OPERATION_SDPA_BWD_DKDESC = 2860,
            CUDNN_ATTR_OPERATION_SDPA_BWD_DVDESC = 2861,
            CUDNN_ATTR_OPERATION_SDPA_BWD_DODDESC = 2862,
            CUDNN_ATTR_OPERATION_SDPA_BWD_SUBGRAPH = 2867,
            CUDNN_ATTR_OPERATION_SDPA_BWD_SUBGRAPH_INPUT_UID = 2868,
            CUDNN_ATTR_OPERATION_SDPA_BWD_SUBGRAPH_OUTPUT_UID = 2869,
            CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_XDESC = 3000,
            CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_BDESC = 3005,
            CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_YDESC = 3006,
            CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_COMPARISON_MODE = 3007,
            CUDNN_ATTR_OPERATION_SOFTMAX_XDESC = 3100,
            CUDNN_ATTR_OPERATION_SOFTMAX_YDESC = 3101,
            CUDNN_ATTR_OPERATION_SOFTMAX_STATS_DESC = 3102,
        }
        cudnnBackendAttributeType_t {
            CUDNN_TYPE_HANDLE = 0,
            CUDNN_TYPE_DATA_TYPE = 1,
            CUDNN_TYPE_BOOLEAN = 2,
            CUDNN_TYPE_INT64 = 3,
            CUDNN_TYPE_FLOAT = 4,
            CUDNN_TYPE_VOID_PTR = 6,
            CUDNN_TYPE_CONVOLUTION_MODE = 7,
            CUDNN_TYPE_HEUR_MODE = 8,
            CUDNN_TYPE_KNOB_TYPE = 9,
            CUDNN_TYPE_NUMERICAL_NOTE = 11,
            CUDNN_TYPE_POINTWISE_MODE = 14,
            CUDNN_TYPE_BACKEND_DESCRIPTOR = 15,
            CUDNN_TYPE_BEHAVIOR_NOTE = 19,
            CUDNN_TYPE_CHAR = 24,
        }
        cudnnBackendDescriptorType_t {
            CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR = 1,
            CUDNN_BACKEND_ENGINE_DESCRIPTOR = 2,
            CUDNN_BACKEND_ENGINECFG_DESCRIPTOR = 3,
            CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR = 4,
            CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR = 5,
            CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR = 7,
            CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR = 10,
            CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR = 11,
            CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR = 12,
            CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR = 15,
            CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR = 16,
            CUDNN_BACKEND_TENSOR_DESCRIPTOR = 17,
            CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR = 38,
            CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR = 41,
            CUDNN_BACKEND_OPERATION_SDPA_BWD_DESCRIPTOR = 43,
            CUDNN_BACKEND_OPERATION_DIAGONAL_BAND_MASK_DESCRIPTOR = 44,
            CUDNN_BACKEND_OPERATION_SOFTMAX_DESCRIPTOR = 45,
        }
        cudnnBackendNumericalNote_t {
            CUDNN_NUMERICAL_NOTE_TENSOR_CORE = 0,
            CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS = 1,
            CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION = 2,
            CUDNN_NUMERICAL_NOTE_FFT = 3,
            CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC = 4,
            CUDNN_NUMERICAL_NOTE_WINOGRAD = 5,
        }
        cudnnBackendBehaviorNote_t { CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION = 0 }
        cudnnBackendKnobType_t { CUDNN_KNOB_TYPE_STAGES = 14 }
        cudnnBackendHeurMode_t {
            CUDNN_HEUR_MODE_FALLBACK = 2,
            CUDNN_HEUR_MODE_A = 3,
        }
    }
    aliases {
        cudaStream_t = super::driver::CUstream;
        cudnnBackendDescriptor_t = *mut c_void;
    }
    structs {}
}

super::functions! {
    struct Cudnn, explained by cudnnGetErrorString: extern "C" fn(u32) -> *const c_char,
    |explain, code| explain(code);

    fn cudnnGetProperty(property: libraryPropertyType, value: *mut c_int);
    fn cudnnCreate(handle: *mut cudnnHandle_t);
    fn cudnnSetStream(handle: cudnnHandle_t, stream: cudaStream_t);

    fn cudnnBackendCreateDescriptor(
        kind: cudnnBackendDescriptorType_t, descriptor: *mut cudnnBackendDescriptor_t,
    );
    fn cudnnBackendDestroyDescriptor(descriptor: cudnnBackendDescriptor_t);
    fn cudnnBackendFinalize(descriptor: cudnnBackendDescriptor_t);
    fn cudnnBackendSetAttribute(
        descriptor: cudnnBackendDescriptor_t,
        name: cudnnBackendAttributeName_t, kind: cudnnBackendAttributeType_t,
        count: i64, elements: *const c_void,
    );
    fn cudnnBackendGetAttribute(
        descriptor: cudnnBackendDescriptor_t,
        name: cudnnBackendAttributeName_t, kind: cudnnBackendAttributeType_t,
        capacity: i64, count: *mut i64, elements: *mut c_void,
    );
    fn cudnnBackendExecute(
        handle: cudnnHandle_t, plan: cudnnBackendDescriptor_t, operands: cudnnBackendDescriptor_t,
    );
}
