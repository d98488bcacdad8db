//! An operand on the host: the whole of its buffer, and the view of it that a kernel is given.

use rushlight_kernel::{DType, Layout, Scalar, Spec};

#[derive(Clone, Debug)]
pub struct Array {
    pub spec: Spec,
    /// By address, including the elements that the view skips.
    pub stored: Vec<Scalar>,
}

impl Array {
    /// Fills every address of `layout` from `value`.
    pub fn filled(dtype: DType, layout: Layout, mut value: impl FnMut() -> Scalar) -> Self {
        let stored = (0..layout.extent()).map(|_| value().cast(dtype)).collect();
        Self { spec: Spec { dtype, layout }, stored }
    }

    /// Places `values`, given in row-major order, in a layout that does not overlap itself.
    pub fn new(dtype: DType, layout: Layout, values: impl IntoIterator<Item = Scalar>) -> Self {
        let mut array = Self::filled(dtype, layout, || Scalar::Int(77));
        for (address, value) in addresses(&array.spec.layout).into_iter().zip(values) {
            array.stored[address] = value.cast(dtype);
        }
        array
    }

    pub fn from_bytes(spec: &Spec, bytes: &[u8]) -> Self {
        let elements = bytes[..spec.bytes()].chunks_exact(spec.dtype.size());
        Self { spec: spec.clone(), stored: elements.map(|x| Scalar::load(spec.dtype, x)).collect() }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let dtype = self.spec.dtype;
        let mut bytes = vec![0; self.stored.len() * dtype.size()];
        let slots = bytes.chunks_exact_mut(dtype.size());
        slots.zip(&self.stored).for_each(|(slot, value)| value.store(dtype, slot));
        bytes
    }

    pub fn shape(&self) -> &[usize] {
        &self.spec.layout.shape
    }

    /// The elements of the view, in row-major order.
    pub fn values(&self) -> Vec<Scalar> {
        addresses(&self.spec.layout).into_iter().map(|address| self.stored[address]).collect()
    }

    pub fn floats(&self) -> Vec<f64> {
        self.values().into_iter().map(Scalar::to_f64).collect()
    }

    /// Broadcasts the view to `shape`.
    pub fn expand(mut self, shape: &[usize]) -> Self {
        self.spec.layout = self.spec.layout.expand(shape);
        self.stored.truncate(self.spec.layout.extent());
        self
    }
}

/// The address of each element, in row-major order.
pub fn addresses(layout: &Layout) -> Vec<usize> {
    let mut found = Vec::with_capacity(layout.numel());
    if layout.numel() == 0 {
        return found;
    }
    found.push(layout.offset);
    for (size, stride) in layout.dims().rev() {
        let inner = found.len();
        for at in inner..inner * size {
            found.push(found[at - inner].wrapping_add_signed(stride));
        }
    }
    found
}

/// `shape` with another size for `dim`.
pub fn resized(shape: &[usize], dim: usize, size: usize) -> Vec<usize> {
    let mut shape = shape.to_vec();
    shape[dim] = size;
    shape
}
