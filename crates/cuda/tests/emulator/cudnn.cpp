// cuDNN's convolutions, as plain loops.

#include <cudnn.h>

#include <map>

#include "emulator.h"

struct cudnnContext { cudaStream_t stream; };
struct cudnnTensorStruct {
    Number type;
    int n, c, h, w;

    int64_t size() const { return (int64_t)n * c * h * w; }
    int64_t at(int64_t i, int channel, int y, int x) const { return ((i * h + y) * w + x) * c + channel; }
};
struct cudnnFilterStruct : cudnnTensorStruct {};
struct cudnnConvolutionStruct { int padding[2], stride[2], dilation[2], groups = 1; cudnnMathType_t math; };

namespace {

constexpr size_t WORKSPACE = 3000;
constexpr auto OK = CUDNN_STATUS_SUCCESS;

cudnnStatus_t describe(cudnnTensorStruct* tensor, cudnnTensorFormat_t format, cudnnDataType_t type, int n, int c,
                       int h, int w) {
    const std::map<int, Number> known = {
        {CUDNN_DATA_HALF, Number::F16}, {CUDNN_DATA_BFLOAT16, Number::BF16}, {CUDNN_DATA_FLOAT, Number::F32}};
    REQUIRE(format == CUDNN_TENSOR_NHWC);
    return *tensor = {known.at(type), n, c, h, w}, OK;
}

// Only the last of the suggestions may be used.
template <class Result> cudnnStatus_t suggest(int wanted, int* found, Result* results) {
    using Algorithm = decltype(results->algo);
    REQUIRE(wanted >= 3);
    results[0] = {(Algorithm)2, CUDNN_STATUS_NOT_SUPPORTED, 0, 0, CUDNN_DETERMINISTIC};
    results[1] = {(Algorithm)0, OK, 0, 0, CUDNN_NON_DETERMINISTIC};
    results[2] = {(Algorithm)1, OK, 0, WORKSPACE, CUDNN_DETERMINISTIC};
    return *found = 3, OK;
}

// Finds operand number `wanted` of x, w and y from the other two.
cudnnStatus_t convolve(int wanted, cudnnHandle_t handle, const void* alpha_at, const void* beta_at,
                       std::vector<cudnnTensorStruct> shapes, std::vector<const void*> data,
                       cudnnConvolutionStruct conv, int algorithm, void* workspace, size_t bytes) {
    const auto x = shapes[0], w = shapes[1], y = shapes[2];
    REQUIRE(algorithm == 1 && bytes >= WORKSPACE && x.type == w.type && x.type == y.type);
    REQUIRE(x.type != Number::F32 || conv.math == CUDNN_FMA_MATH);
    REQUIRE(x.n == y.n && x.c == w.c * conv.groups && y.c == w.n);
    REQUIRE(y.h == 1 + (x.h + 2 * conv.padding[0] - (w.h - 1) * conv.dilation[0] - 1) / conv.stride[0]);
    REQUIRE(y.w == 1 + (x.w + 2 * conv.padding[1] - (w.w - 1) * conv.dilation[1] - 1) / conv.stride[1]);
    for (const void* pointer : data) REQUIRE((uintptr_t)pointer % 16 == 0);
    const float alpha = *(const float*)alpha_at, beta = *(const float*)beta_at;

    enqueue(handle->stream, [=] {
        memset(workspace, 0xff, WORKSPACE);
        std::vector<double> sums(shapes[wanted].size());
        const int first = (wanted + 1) % 3, second = (wanted + 2) % 3;
        for (int64_t out = 0; out < y.size(); out++) {
            const int o = out % y.c, j = out / y.c % y.w, i = out / y.c / y.w % y.h, n = out / y.c / y.w / y.h;
            for (int tap = 0; tap < w.h * w.w; tap++) {
                const int row = i * conv.stride[0] + tap / w.w * conv.dilation[0] - conv.padding[0];
                const int column = j * conv.stride[1] + tap % w.w * conv.dilation[1] - conv.padding[1];
                if (row < 0 || row >= x.h || column < 0 || column >= x.w) continue;
                for (int c = 0; c < w.c; c++) {
                    const int channel = o / (y.c / conv.groups) * w.c + c;
                    const int64_t at[] = {x.at(n, channel, row, column), w.at(o, c, tap / w.w, tap % w.w), out};
                    sums[at[wanted]] += get(data[first], x.type, at[first]) * get(data[second], x.type, at[second]);
                }
            }
        }
        for (size_t at = 0; at < sums.size(); at++) {
            const double old = beta == 0 ? 0 : beta * get(data[wanted], x.type, at);
            put((void*)data[wanted], x.type, at, alpha * sums[at] + old);
        }
    });
    return OK;
}

}  // namespace

using Handle = cudnnHandle_t;
using Tensor = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Conv = cudnnConvolutionDescriptor_t;

const char* cudnnGetErrorString(cudnnStatus_t) { return "an emulated error"; }
cudnnStatus_t cudnnCreate(Handle* handle) { return *handle = new cudnnContext{}, OK; }
cudnnStatus_t cudnnSetStream(Handle handle, cudaStream_t stream) { return handle->stream = stream, OK; }
cudnnStatus_t cudnnCreateTensorDescriptor(Tensor* tensor) { return *tensor = new cudnnTensorStruct, OK; }
cudnnStatus_t cudnnCreateFilterDescriptor(Filter* filter) { return *filter = new cudnnFilterStruct, OK; }
cudnnStatus_t cudnnCreateConvolutionDescriptor(Conv* conv) { return *conv = new cudnnConvolutionStruct{}, OK; }
cudnnStatus_t cudnnDestroyTensorDescriptor(Tensor tensor) { return delete tensor, OK; }
cudnnStatus_t cudnnDestroyFilterDescriptor(Filter filter) { return delete filter, OK; }
cudnnStatus_t cudnnDestroyConvolutionDescriptor(Conv conv) { return delete conv, OK; }
cudnnStatus_t cudnnSetConvolutionGroupCount(Conv conv, int groups) { return conv->groups = groups, OK; }
cudnnStatus_t cudnnSetConvolutionMathType(Conv conv, cudnnMathType_t math) { return conv->math = math, OK; }

cudnnStatus_t cudnnSetTensor4dDescriptor(Tensor tensor, cudnnTensorFormat_t format, cudnnDataType_t type, int n,
                                         int c, int h, int w) {
    return describe(tensor, format, type, n, c, h, w);
}

cudnnStatus_t cudnnSetFilter4dDescriptor(Filter filter, cudnnDataType_t type, cudnnTensorFormat_t format, int k,
                                         int c, int h, int w) {
    return describe(filter, format, type, k, c, h, w);
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(Conv conv, int pad_h, int pad_w, int u, int v, int dilation_h,
                                              int dilation_w, cudnnConvolutionMode_t mode, cudnnDataType_t total) {
    REQUIRE(mode == CUDNN_CROSS_CORRELATION && total == CUDNN_DATA_FLOAT);
    return *conv = {{pad_h, pad_w}, {u, v}, {dilation_h, dilation_w}}, OK;
}

// The three passes differ only in the order of their operands.
#define PASS(Pass, Short, wanted, First, first, Second, second, Result, result)                                  \
    cudnnStatus_t cudnnGetConvolution##Pass##Algorithm_v7(Handle, First, Second, Conv, Result, int room,         \
                                                          int* found, cudnnConvolution##Short##AlgoPerf_t* list) { \
        return suggest(room, found, list);                                                                       \
    }                                                                                                            \
    cudnnStatus_t cudnnGetConvolution##Pass##WorkspaceSize(Handle, First, Second, Conv, Result,                  \
                                                           cudnnConvolution##Short##Algo_t, size_t* bytes) {     \
        return *bytes = WORKSPACE, OK;                                                                           \
    }                                                                                                            \
    cudnnStatus_t cudnnConvolution##Pass(Handle handle, const void* alpha, First of_##first, const void* first,  \
                                         Second of_##second, const void* second, Conv conv,                      \
                                         cudnnConvolution##Short##Algo_t algorithm, void* room, size_t bytes,    \
                                         const void* beta, Result of_##result, void* result) {                   \
        return convolve(wanted, handle, alpha, beta, {*of_x, *of_w, *of_y}, {x, w, y}, *conv, algorithm, room,   \
                        bytes);                                                                                  \
    }
PASS(Forward, Fwd, 2, Tensor, x, Filter, w, Tensor, y)
PASS(BackwardData, BwdData, 0, Filter, w, Tensor, y, Tensor, x)
PASS(BackwardFilter, BwdFilter, 1, Tensor, x, Tensor, y, Filter, w)
