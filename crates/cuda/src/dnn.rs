//! Convolution through cuDNN, on packed channels-last operands, by the first algorithm that its
//! heuristics suggest which gives the same result at every run.

use std::ffi::c_void;
use std::sync::Arc;

use rushlight_kernel::named::Conv;
use rushlight_kernel::{DType, Result};
use rushlight_system::Lock;

use crate::api::cudnn::*;
use crate::api::driver::CUstream;
use crate::api::{Handle, Owned, written};
use crate::plan::{Address, Addresses, Routine, View};

/// Algorithms that want more than this are passed over.
const MOST_WORKSPACE: usize = 1 << 30;

/// What is computed: the result, or the gradient of the input or of the weight.
#[derive(Clone, Copy, Debug)]
pub enum Pass {
    Forward,
    Input,
    Weight,
}

#[derive(Clone, Copy)]
enum Algorithm {
    Forward(cudnnConvolutionFwdAlgo_t),
    Input(cudnnConvolutionBwdDataAlgo_t),
    Weight(cudnnConvolutionBwdFilterAlgo_t),
}

#[derive(Clone)]
pub struct Dnn {
    api: &'static Cudnn,
    /// A handle serves one thread at a time.
    handle: Arc<Lock<Handle<cudnnHandle_t>>>,
}

/// The descriptors of `y = conv(x, w)`, whichever of them is being found.
struct Descriptors {
    x: Owned<cudnnTensorStruct>,
    w: Owned<cudnnFilterStruct>,
    y: Owned<cudnnTensorStruct>,
    conv: Owned<cudnnConvolutionStruct>,
}

/// Whether the library can say it: in 32 bits, and with the same padding on both sides.
fn is_expressible(conv: &Conv, [x, w, y]: [&View; 3]) -> bool {
    let window = &conv.window;
    let symmetric = |axis: usize| {
        let span = (window.size[axis] - 1) * window.dilation[axis] + 1;
        let room = (x.shape()[2 + axis] + 2 * window.padding[axis]).checked_sub(span);
        room.is_some_and(|room| room / window.stride[axis] + 1 == y.shape()[2 + axis])
    };
    let mut sizes = [window.stride, window.padding, window.dilation].concat();
    sizes.extend([x, w, y].map(|view| view.layout.numel()));
    symmetric(0) && symmetric(1) && sizes.iter().all(|&size| size <= i32::MAX as usize)
}

impl Dnn {
    /// For the current context.
    pub fn new(api: &'static Cudnn) -> Option<Self> {
        // SAFETY: this only writes the handle.
        let handle = unsafe { written(|to| api.cudnnCreate(to)) }.ok()?;
        Some(Self { api, handle: Arc::new(Lock::new(Handle(handle))) })
    }

    /// `operands` are the named op's two inputs and its result, which it `adds` to or replaces.
    pub fn prepare(
        &self,
        pass: Pass,
        conv: &Conv,
        operands: [&View; 3],
        adds: bool,
        workspace: &mut dyn FnMut(usize) -> Address,
    ) -> Option<Box<dyn Routine>> {
        let roles = match pass {
            Pass::Forward => [0, 1, 2],
            Pass::Input => [2, 1, 0],
            Pass::Weight => [1, 2, 0],
        };
        let views = roles.map(|operand| operands[operand]);
        let dtype = match views[0].dtype {
            DType::F16 => CUDNN_DATA_HALF,
            DType::BF16 => CUDNN_DATA_BFLOAT16,
            DType::F32 => CUDNN_DATA_FLOAT,
            _ => return None,
        };
        is_expressible(conv, views).then_some(())?;
        let descriptors = self.describe(conv, views, dtype).ok()?;
        let (algorithm, bytes) = self.choose(pass, &descriptors, views[0].dtype).ok()??;
        let (dnn, addresses, workspace) =
            (self.clone(), views.map(View::address), (workspace(bytes), bytes));
        Some(Box::new(Convolution { dnn, descriptors, algorithm, addresses, workspace, adds }))
    }

    fn describe(
        &self,
        conv: &Conv,
        [x, w, y]: [&View; 3],
        dtype: cudnnDataType_t,
    ) -> Result<Descriptors> {
        let (api, window) = (self.api, &conv.window);
        let sizes = |view: &View| [0, 1, 2, 3].map(|dim| view.shape()[dim] as i32);
        let [padding, stride, dilation] =
            [window.padding, window.stride, window.dilation].map(|pair| pair.map(|n| n as i32));
        // SAFETY: each descriptor is used only between its creation and its drop.
        unsafe {
            let tensor = |view: &View| -> Result<_> {
                let (raw, [n, c, h, w]) =
                    (written(|to| api.cudnnCreateTensorDescriptor(to))?, sizes(view));
                let tensor = Owned::new(raw, move |raw| api.cudnnDestroyTensorDescriptor(raw));
                api.cudnnSetTensor4dDescriptor(raw, CUDNN_TENSOR_NHWC, dtype, n, c, h, w)?;
                Ok(tensor)
            };
            let (raw, [k, c, r, s]) =
                (written(|to| api.cudnnCreateFilterDescriptor(to))?, sizes(w));
            let w = Owned::new(raw, move |raw| api.cudnnDestroyFilterDescriptor(raw));
            api.cudnnSetFilter4dDescriptor(raw, dtype, CUDNN_TENSOR_NHWC, k, c, r, s)?;

            let raw = written(|to| api.cudnnCreateConvolutionDescriptor(to))?;
            let owned = Owned::new(raw, move |raw| api.cudnnDestroyConvolutionDescriptor(raw));
            let (mode, total) = (CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
            let ([pad_h, pad_w], [u, v], [gap_h, gap_w]) = (padding, stride, dilation);
            api.cudnnSetConvolution2dDescriptor(
                raw, pad_h, pad_w, u, v, gap_h, gap_w, mode, total,
            )?;
            api.cudnnSetConvolutionGroupCount(raw, conv.groups as i32)?;
            Ok(Descriptors { x: tensor(x)?, w, y: tensor(y)?, conv: owned })
        }
    }

    /// An algorithm and the workspace that it needs. This sets the kind of arithmetic, too.
    fn choose(
        &self,
        pass: Pass,
        of: &Descriptors,
        dtype: DType,
    ) -> Result<Option<(Algorithm, usize)>> {
        let (api, guard) = (self.api, self.handle.lock());
        let (handle, x, w, y, conv) = (guard.0, of.x.raw(), of.w.raw(), of.y.raw(), of.conv.raw());
        // The library's default would be TF32.
        let strict = dtype == DType::F32 && !crate::tf32_allowed();

        macro_rules! best {
            ($kind:ident, $list:ident, $size:ident, $result:ty, $($of:ident),*) => {{
                let mut results = [std::mem::zeroed::<$result>(); 16];
                let found = written(|to| api.$list(handle, $($of,)* 16, to, results.as_mut_ptr()))?;
                results.iter().take(found as usize).find_map(|result| {
                    let usable = result.status == CUDNN_STATUS_SUCCESS
                        && result.determinism == CUDNN_DETERMINISTIC
                        && (dtype != DType::F32 || result.mathType != CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION);
                    usable.then_some(())?;
                    api.cudnnSetConvolutionMathType(conv, if strict { CUDNN_FMA_MATH } else { result.mathType }).ok()?;
                    let bytes = written(|to| api.$size(handle, $($of,)* result.algo, to)).ok()?;
                    (bytes <= MOST_WORKSPACE).then_some((Algorithm::$kind(result.algo), bytes))
                })
            }};
        }
        // SAFETY: we hold the handle, zeros are valid results, and there is room for 16.
        unsafe {
            api.cudnnSetConvolutionMathType(
                conv,
                if strict { CUDNN_FMA_MATH } else { CUDNN_TENSOR_OP_MATH },
            )?;
            Ok(match pass {
                Pass::Forward => best! {
                    Forward, cudnnGetConvolutionForwardAlgorithm_v7,
                    cudnnGetConvolutionForwardWorkspaceSize, cudnnConvolutionFwdAlgoPerf_t,
                    x, w, conv, y
                },
                Pass::Input => best! {
                    Input, cudnnGetConvolutionBackwardDataAlgorithm_v7,
                    cudnnGetConvolutionBackwardDataWorkspaceSize, cudnnConvolutionBwdDataAlgoPerf_t,
                    w, y, conv, x
                },
                Pass::Weight => best! {
                    Weight, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                    cudnnGetConvolutionBackwardFilterWorkspaceSize,
                    cudnnConvolutionBwdFilterAlgoPerf_t, x, y, conv, w
                },
            })
        }
    }
}

struct Convolution {
    dnn: Dnn,
    descriptors: Descriptors,
    algorithm: Algorithm,
    /// Of `x`, `w` and `y`.
    addresses: [Address; 3],
    workspace: (Address, usize),
    adds: bool,
}

impl Routine for Convolution {
    #[rustfmt::skip]
    unsafe fn enqueue(&self, stream: CUstream, addresses: &Addresses) -> Result<()> {
        let (api, guard, of) = (self.dnn.api, self.dnn.handle.lock(), &self.descriptors);
        let (handle, conv) = (guard.0, of.conv.raw());
        let (of_x, of_w, of_y) = (of.x.raw(), of.w.raw(), of.y.raw());
        let pointer = |address| addresses.of(address) as *mut c_void;
        let [x, w, y] = self.addresses.map(pointer);
        let (room, bytes) = (pointer(self.workspace.0), self.workspace.1);
        let scales = [1.0, f32::from(self.adds)];
        let [alpha, beta] = scales.each_ref().map(|scale| std::ptr::from_ref(scale).cast());
        // SAFETY: the descriptors are of the plan's views, and the caller vouches for the buffers.
        Ok(unsafe {
            api.cudnnSetStream(handle, stream)?;
            match self.algorithm {
                Algorithm::Forward(how) => api.cudnnConvolutionForward(
                    handle, alpha, of_x, x, of_w, w, conv, how, room, bytes, beta, of_y, y),
                Algorithm::Input(how) => api.cudnnConvolutionBackwardData(
                    handle, alpha, of_w, w, of_y, y, conv, how, room, bytes, beta, of_x, x),
                Algorithm::Weight(how) => api.cudnnConvolutionBackwardFilter(
                    handle, alpha, of_x, x, of_y, y, conv, how, room, bytes, beta, of_w, w),
            }
        }?)
    }
}

#[cfg(test)]
mod tests {
    use rushlight_kernel::Spec;
    use rushlight_kernel::named::Window;

    use super::*;
    use crate::plan::Slot;

    #[test]
    #[ignore = "needs cuDNN"]
    fn the_real_library_takes_our_descriptors() {
        crate::system::load_cublas_lt(13).unwrap();
        let api = Box::leak(Box::new(crate::system::load_cudnn(13).unwrap()));
        let dnn = Dnn { api, handle: Arc::new(Lock::new(Handle(std::ptr::null_mut()))) };
        let window = Window { size: [3, 1], stride: [2, 1], padding: [1, 0], dilation: [1, 1] };
        let views = [[2, 8, 9, 5], [6, 4, 3, 1], [2, 6, 5, 5]]
            .map(|shape| View::new(Slot::Input(0), &Spec::contiguous(DType::BF16, &shape)));
        let describe = |groups| {
            let dtype = CUDNN_DATA_BFLOAT16;
            dnn.describe(&Conv { window, groups }, views.each_ref(), dtype).map(drop)
        };
        assert_eq!(describe(2), Ok(()));
        assert!(describe(0).unwrap_err().to_string().contains("BAD_PARAM"));
    }
}
