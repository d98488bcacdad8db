//! Matmul through cuBLASLt.
//!
//! The library's matrices are column-major. A row-major matrix is its own transpose read that way,
//! so `y = a · b` is asked for as `yᵀ = bᵀ · aᵀ`, and a bias along the rows of `y` is the library's
//! bias down the columns of `yᵀ`.

use std::ffi::c_void;

use rushlight_kernel::epilogue::Activation;
use rushlight_kernel::{DType, Result, Scalar, Stored};
use rushlight_system::Lock;

use crate::api::cublas_lt::*;
use crate::api::driver::CUstream;
use crate::api::{Handle, Owned, written};
use crate::plan::{ALIGNMENT, Address, Addresses, Routine, Target, View};

/// The library does not always support a larger batch, so our own kernel takes those.
const MOST_MATRICES: usize = 65_535;

/// `y = activation(a · b + addends)`.
pub struct Product {
    a: View,
    b: View,
    y: View,
    /// Each with whether it shares its buffer with `y`.
    pub addends: Vec<(View, bool)>,
    pub activation: Option<Activation>,
    /// A second output, for the activation's argument.
    pub before_activation: Option<View>,
}

impl Product {
    pub fn plain(a: &View, b: &View, y: &View) -> Self {
        let a = a.clone();
        let b = b.clone();
        let y = y.clone();
        Self { a, b, y, addends: Vec::new(), activation: None, before_activation: None }
    }

    fn operands(&self) -> Vec<View> {
        let addends = self.addends.iter().map(|(addend, _)| addend);
        let all = [&self.a, &self.b, &self.y].into_iter().chain(addends);
        all.chain(&self.before_activation).cloned().collect()
    }

    fn transposed(&self) -> Self {
        Self {
            addends: self.addends.iter().map(|(x, shared)| (x.transposed(), *shared)).collect(),
            activation: self.activation,
            before_activation: self.before_activation.as_ref().map(View::transposed),
            ..Self::plain(&self.b.transposed(), &self.a.transposed(), &self.y.transposed())
        }
    }
}

/// A batch of matrices, in the library's terms.
#[derive(Clone, Copy)]
struct Matrix {
    address: Address,
    dtype: DType,
    rows: usize,
    columns: usize,
    /// The distance between columns.
    pitch: usize,
    batch: usize,
    batch_stride: usize,
}

impl Matrix {
    /// The transpose of a view whose rows are packed and do not overlap.
    fn transpose_of(view: &View) -> Option<Self> {
        let (outer, &[columns, rows]) = view.shape().split_last_chunk()?;
        let batch = outer.iter().product();
        let strides = view.layout.reshape(&[batch, columns, rows])?.strides;
        let pitch = if columns == 1 { rows } else { strides[1].try_into().ok()? };
        let batch_stride = if batch == 1 { 0 } else { strides[0].try_into().ok()? };
        let small = [batch, rows, columns, pitch].iter().all(|&size| size <= i32::MAX as usize);
        let address = view.address();
        let dtype = view.dtype;
        let matrix = Self { address, dtype, rows, columns, pitch, batch, batch_stride };
        ((rows == 1 || strides[2] == 1) && pitch >= rows && small).then_some(matrix)
    }

    /// A matrix, and whether the library must transpose it to get the view's transpose.
    fn operand(view: &View) -> Option<(Self, bool)> {
        let flipped = || Self::transpose_of(&view.transposed()).map(|matrix| (matrix, true));
        Self::transpose_of(view).map(|matrix| (matrix, false)).or_else(flipped)
    }

    /// What the start of every matrix in the batch is a multiple of.
    fn alignment(&self) -> u32 {
        1 << (self.address.bytes | (self.batch_stride * self.dtype.size()) | ALIGNMENT)
            .trailing_zeros()
    }
}

/// Whether the view can be an operand as it lies.
pub fn can_read(view: &View) -> bool {
    Matrix::operand(view).is_some()
}

fn is_bias(view: &View) -> bool {
    let mut dims = view.layout.dims().rev();
    dims.next().is_some_and(|(size, stride)| size == 1 || stride == 1)
        && dims.all(|(size, stride)| size == 1 || stride == 0)
        && view.address().bytes.is_multiple_of(16)
}

fn data_type(dtype: DType) -> cudaDataType {
    match Stored::of(dtype) {
        Stored::F16 => CUDA_R_16F,
        Stored::BF16 => CUDA_R_16BF,
        Stored::F32 => CUDA_R_32F,
        Stored::F64 => CUDA_R_64F,
        Stored::Bool | Stored::U8 | Stored::I32 | Stored::I64 => {
            unreachable!("only floats go to cuBLASLt")
        }
    }
}

/// A product as the library can take it.
struct Problem {
    /// The library's A, B, C and D.
    matrices: [Matrix; 4],
    transposed: [bool; 2],
    /// Whether C is added.
    adds: bool,
    bias: Option<Address>,
    auxiliary: Option<Matrix>,
    epilogue: u32,
}

impl Problem {
    fn new(product: Product) -> Option<Self> {
        let product =
            if Matrix::transpose_of(&product.y).is_some() { product } else { product.transposed() };
        let d = Matrix::transpose_of(&product.y).filter(|d| d.batch <= MOST_MATRICES)?;
        let (a, flip_a) = Matrix::operand(&product.b)?;
        let (b, flip_b) = Matrix::operand(&product.a)?;
        if d.dtype != a.dtype && d.dtype != a.dtype.widened() {
            return None;
        }

        let mut bias = None;
        let mut c = None;
        for (addend, shared) in &product.addends {
            if addend.dtype != d.dtype {
                return None;
            }
            if bias.is_none() && !shared && is_bias(addend) {
                bias = Some(addend.address());
            } else if c.replace(Matrix::transpose_of(addend)?).is_some() {
                return None;
            }
        }
        let auxiliary = match &product.before_activation {
            Some(view) => Some(Matrix::transpose_of(view).filter(|x| {
                x.dtype == d.dtype && x.pitch.is_multiple_of(8) && x.batch_stride.is_multiple_of(8)
            })?),
            None => None,
        };
        // The library's values for epilogues are unions of bits.
        let epilogue = match (product.activation, auxiliary) {
            (None, None) if bias.is_some() => 0,
            (None, None) => CUBLASLT_EPILOGUE_DEFAULT.0,
            (Some(Activation::Relu), None) => CUBLASLT_EPILOGUE_RELU.0,
            (Some(Activation::GeluTanh), None) => CUBLASLT_EPILOGUE_GELU.0,
            (Some(Activation::GeluTanh), Some(_)) => CUBLASLT_EPILOGUE_GELU_AUX.0,
            (_, Some(_)) => return None,
        } | bias.map_or(0, |_| CUBLASLT_EPILOGUE_BIAS.0);
        let matrices = [a, b, c.unwrap_or(d), d];
        let transposed = [flip_a, flip_b];
        Some(Self { matrices, transposed, adds: c.is_some(), bias, auxiliary, epilogue })
    }
}

/// Sets an attribute of a descriptor to a value, whose type gives its size.
macro_rules! set {
    ($api:ident.$function:ident($descriptor:expr, $attribute:expr, $value:expr)) => {{
        let value = $value;
        $api.$function($descriptor, $attribute, (&raw const value).cast(), size_of_val(&value))
    }};
}

#[derive(Clone, Copy)]
pub struct Blas {
    api: &'static CublasLt,
    handle: Handle<cublasLtHandle_t>,
    most_workspace: u64,
}

impl Blas {
    /// For the current context.
    pub fn new(api: &'static CublasLt, target: &Target) -> Result<Self> {
        // SAFETY: this only writes the handle.
        let handle = Handle(unsafe { written(|to| api.cublasLtCreate(to)) }?);
        // As NVIDIA recommends.
        let most_workspace = if target.architecture >= 90 { 32 << 20 } else { 4 << 20 };
        Ok(Self { api, handle, most_workspace })
    }

    /// The library's best algorithm for a product, if it has one. `workspace` reserves bytes.
    pub fn prepare(
        &self,
        product: Product,
        workspace: &mut dyn FnMut(usize) -> Address,
    ) -> Result<Option<Box<dyn Routine>>> {
        let operands = product.operands();
        let Some(problem) = Problem::new(product) else { return Ok(None) };
        let desc = self.describe(&problem)?;
        let [a, b, c, d] = problem.matrices.map(|matrix| self.layout(&matrix));
        let layouts = [a?, b?, c?, d?];
        let Some(choice) = self.choose(&problem, &desc, &layouts)? else { return Ok(None) };
        let desc = Lock::new(desc);
        let workspace = workspace(choice.workspaceSize);
        let matmul = Matmul { blas: *self, operands, problem, desc, layouts, choice, workspace };
        Ok(Some(Box::new(matmul)))
    }

    fn describe(&self, problem: &Problem) -> Result<Owned<cublasLtMatmulDescOpaque_t>> {
        let api = self.api;
        let dtype = problem.matrices[0].dtype;
        let compute = match Stored::of(dtype) {
            Stored::F64 => CUBLAS_COMPUTE_64F,
            Stored::F32 if crate::tf32_allowed() => CUBLAS_COMPUTE_32F_FAST_TF32,
            Stored::F16 | Stored::BF16 | Stored::F32 => CUBLAS_COMPUTE_32F,
            Stored::Bool | Stored::U8 | Stored::I32 | Stored::I64 => {
                unreachable!("only floats go to cuBLASLt")
            }
        };
        // SAFETY: each value has the type that `cublasLt.h` gives its attribute.
        unsafe {
            let raw = written(|to| {
                api.cublasLtMatmulDescCreate(to, compute, data_type(dtype.widened()))
            })?;
            let desc = Owned::new(raw, move |raw| api.cublasLtMatmulDescDestroy(raw));
            let [a, b] = problem.transposed.map(i32::from);
            set!(api.cublasLtMatmulDescSetAttribute(raw, CUBLASLT_MATMUL_DESC_TRANSA, a))?;
            set!(api.cublasLtMatmulDescSetAttribute(raw, CUBLASLT_MATMUL_DESC_TRANSB, b))?;
            set!(api.cublasLtMatmulDescSetAttribute(
                raw,
                CUBLASLT_MATMUL_DESC_EPILOGUE,
                problem.epilogue
            ))?;
            for (attribute, value) in problem.auxiliary.iter().flat_map(|x| {
                let batch_stride = CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE;
                [(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, x.pitch), (batch_stride, x.batch_stride)]
            }) {
                set!(api.cublasLtMatmulDescSetAttribute(raw, attribute, value as i64))?;
            }
            // The heuristic looks at these pointers only for their alignment.
            self.point(&desc, problem, |address| (ALIGNMENT + address.bytes) as u64)?;
            Ok(desc)
        }
    }

    fn point(
        &self,
        desc: &Owned<cublasLtMatmulDescOpaque_t>,
        problem: &Problem,
        locate: impl Fn(Address) -> u64,
    ) -> Result<()> {
        let api = self.api;
        let auxiliary = problem.auxiliary.map(|x| x.address);
        let pointers = [
            (CUBLASLT_MATMUL_DESC_BIAS_POINTER, problem.bias),
            (CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, auxiliary),
        ];
        for (attribute, address) in pointers {
            if let Some(address) = address {
                // SAFETY: both attributes are pointers.
                unsafe {
                    set!(api.cublasLtMatmulDescSetAttribute(desc.raw(), attribute, locate(address)))
                }?;
            }
        }
        Ok(())
    }

    fn layout(&self, matrix: &Matrix) -> Result<Owned<cublasLtMatrixLayoutOpaque_t>> {
        let api = self.api;
        let dtype = data_type(matrix.dtype);
        let rows = matrix.rows as u64;
        let columns = matrix.columns as u64;
        let pitch = matrix.pitch as i64;
        let batch = matrix.batch as i32;
        let stride = matrix.batch_stride as i64;
        // SAFETY: each value has the type that `cublasLt.h` gives its attribute.
        unsafe {
            let raw =
                written(|to| api.cublasLtMatrixLayoutCreate(to, dtype, rows, columns, pitch))?;
            let layout = Owned::new(raw, move |raw| api.cublasLtMatrixLayoutDestroy(raw));
            set!(api.cublasLtMatrixLayoutSetAttribute(
                raw,
                CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                batch
            ))?;
            set!(api.cublasLtMatrixLayoutSetAttribute(
                raw,
                CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                stride
            ))?;
            Ok(layout)
        }
    }

    fn choose(
        &self,
        problem: &Problem,
        desc: &Owned<cublasLtMatmulDescOpaque_t>,
        layouts: &[Owned<cublasLtMatrixLayoutOpaque_t>; 4],
    ) -> Result<Option<cublasLtMatmulHeuristicResult_t>> {
        let api = self.api;
        let [a, b, c, d] = layouts.each_ref().map(Owned::raw);
        let alignments = problem.matrices.map(|matrix| matrix.alignment());
        // Partial sums stay in the widened type.
        let sums = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE.0;
        let wishes = [
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments[0]),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments[1]),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments[2]),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments[3]),
            (CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, sums),
        ];
        // SAFETY: each value has its attribute's type, and zeros are a valid result.
        unsafe {
            let raw = written(|to| api.cublasLtMatmulPreferenceCreate(to))?;
            let _preference = Owned::new(raw, move |raw| api.cublasLtMatmulPreferenceDestroy(raw));
            let workspace = CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
            set!(api.cublasLtMatmulPreferenceSetAttribute(raw, workspace, self.most_workspace))?;
            for (attribute, value) in wishes {
                set!(api.cublasLtMatmulPreferenceSetAttribute(raw, attribute, value))?;
            }
            let mut best = std::mem::zeroed();
            let handle = self.handle.0;
            let found = written(|to| {
                api.cublasLtMatmulAlgoGetHeuristic(
                    handle,
                    desc.raw(),
                    a,
                    b,
                    c,
                    d,
                    raw,
                    1,
                    &mut best,
                    to,
                )
            });
            match found {
                Err(failure) if failure.code == CUBLAS_STATUS_NOT_SUPPORTED.0 => Ok(None),
                found => Ok((found? > 0).then_some(best)),
            }
        }
    }
}

struct Matmul {
    blas: Blas,
    operands: Vec<View>,
    problem: Problem,
    /// Each run writes its pointers into this.
    desc: Lock<Owned<cublasLtMatmulDescOpaque_t>>,
    layouts: [Owned<cublasLtMatrixLayoutOpaque_t>; 4],
    choice: cublasLtMatmulHeuristicResult_t,
    workspace: Address,
}

impl Routine for Matmul {
    fn operands(&self) -> &[View] {
        &self.operands
    }

    unsafe fn enqueue(&self, stream: CUstream, addresses: &Addresses) -> Result<()> {
        let problem = &self.problem;
        let desc = self.desc.lock();
        self.blas.point(&desc, problem, |address| addresses.of(address))?;
        let pointer = |address| addresses.of(address) as *mut c_void;
        let [a, b, c, d] = problem.matrices.map(|matrix| pointer(matrix.address));
        let [of_a, of_b, of_c, of_d] = self.layouts.each_ref().map(Owned::raw);
        let scales = [true, problem.adds].map(|one| {
            let mut bytes = [0; 8];
            Scalar::Bool(one).store(problem.matrices[0].dtype.widened(), &mut bytes);
            u64::from_ne_bytes(bytes)
        });
        let [alpha, beta] = scales.each_ref().map(|scale| std::ptr::from_ref(scale).cast());
        let algorithm = &self.choice.algo;
        let bytes = self.choice.workspaceSize;
        let Blas { api, handle, .. } = self.blas;
        let workspace = pointer(self.workspace);
        // SAFETY: the layouts describe the plan's views, and the caller vouches for the buffers.
        Ok(unsafe {
            api.cublasLtMatmul(
                handle.0,
                desc.raw(),
                alpha,
                a,
                of_a,
                b,
                of_b,
                beta,
                c,
                of_c,
                d,
                of_d,
                algorithm,
                workspace,
                bytes,
                stream,
            )
        }?)
    }
}

#[cfg(test)]
mod tests {
    use rushlight_kernel::{Layout, Spec};

    use super::*;
    use crate::plan::Slot;

    #[test]
    fn a_batch_of_two_to_the_16_is_not_given_to_the_library() {
        let taken = |shape: [usize; 4]| {
            let x = View::new(Slot::Input(0), &Spec::contiguous(DType::F32, &shape));
            Problem::new(Product::plain(&x, &x, &x)).is_some()
        };
        assert_eq!([[255, 257, 4, 4], [256, 256, 4, 4]].map(taken), [true, false]);
    }

    /// Descriptors need no GPU, and the library refuses an attribute of the wrong size.
    #[test]
    #[ignore = "needs cuBLASLt"]
    fn the_real_library_takes_our_descriptors() {
        let api = Box::leak(Box::new(crate::system::load_cublas_lt(13).unwrap()));
        let blas = Blas { api, handle: Handle(std::ptr::null_mut()), most_workspace: 0 };
        let x = View::new(Slot::Input(0), &Spec::contiguous(DType::BF16, &[2, 16, 16]));
        let problem = Problem::new(Product {
            addends: vec![(x.with(Layout::contiguous(&[16]).expand(x.shape())), false)],
            activation: Some(Activation::GeluTanh),
            before_activation: Some(x.clone()),
            ..Product::plain(&x, &x.transposed(), &x)
        });
        let problem = problem.unwrap();
        let desc = blas.describe(&problem).unwrap();
        let layouts = problem.matrices.map(|matrix| blas.layout(&matrix).unwrap());
        // Only the last call of all needs the handle that we lack.
        let refusal = blas.choose(&problem, &desc, &layouts).unwrap_err().to_string();
        assert!(refusal.starts_with("cublasLtMatmulAlgoGetHeuristic"), "{refusal}");
    }
}
