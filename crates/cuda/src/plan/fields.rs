//! A kernel's arguments. Each field adds its declaration and its bytes in one step, so the source
//! and the launch cannot disagree.

use rushlight_kernel::{DType, Scalar};
use rushlight_render::Space;

use super::dialect::{stored, wide};
use super::{Address, Slot, View};

/// A C struct, aligned to 8 bytes, and one value of it.
#[derive(Clone, Debug, Default)]
pub struct Fields {
    wide: bool,
    declarations: String,
    pub bytes: Vec<u8>,
    /// The places in `bytes` that take an address at each run.
    pub pointers: Vec<(usize, Address)>,
    /// The views behind those addresses.
    pub operands: Vec<View>,
}

impl Fields {
    /// No fields yet. `wide` says whether `idx` has 64 bits.
    pub fn new(wide: bool) -> Self {
        Self { wide, ..Self::default() }
    }

    /// The definition of the struct, which has the compiler check its size.
    pub fn definition(&self, name: &str) -> String {
        let fields = &self.declarations;
        let size = self.size();
        format!(
            "struct alignas(8) {name} {{\n{fields}}};\nstatic_assert(sizeof({name}) == {size});\n"
        )
    }

    pub fn size(&self) -> usize {
        self.bytes.len().next_multiple_of(8)
    }

    fn declare(&mut self, kind: &str, name: &str) -> &mut Self {
        self.declarations.extend(["    ", kind, " ", name, ";\n"]);
        self
    }

    fn align(&mut self, alignment: usize) -> &mut Self {
        self.bytes.resize(self.bytes.len().next_multiple_of(alignment), 0);
        self
    }

    fn put(&mut self, number: &[u8]) -> &mut Self {
        self.align(number.len()).bytes.extend(number);
        self
    }

    /// A number that does not fit is one that never counts, such as the stride of a lone element.
    fn put_index(&mut self, value: isize) -> &mut Self {
        if self.wide {
            self.put(&(value as i64).to_le_bytes())
        } else {
            self.put(&(value.clamp(-1 << 30, 1 << 30) as i32).to_le_bytes())
        }
    }

    fn put_address(&mut self, address: Address) -> &mut Self {
        self.align(8);
        self.pointers.push((self.bytes.len(), address));
        self.put(&[0; 8])
    }

    fn put_view(&mut self, view: &View) -> &mut Self {
        self.operands.push(view.clone());
        self.put_address(view.address())
    }

    fn put_divisor(&mut self, size: usize) -> &mut Self {
        let (magic, shift) = reciprocal(size.clamp(1, 1 << 30) as u64);
        self.put_index(size.max(1) as isize).put(&magic.to_le_bytes()).put(&shift.to_le_bytes())
    }

    pub fn count(&mut self, name: &str, value: usize) -> &mut Self {
        self.stride(name, value as isize)
    }

    pub fn stride(&mut self, name: &str, value: isize) -> &mut Self {
        self.declare("idx", name).put_index(value)
    }

    pub fn divisor(&mut self, name: &str, size: usize) -> &mut Self {
        self.declare("Divisor", name).put_divisor(size)
    }

    /// A number of the widened `dtype`.
    pub fn scalar(&mut self, name: &str, value: impl Into<Scalar>, dtype: DType) -> &mut Self {
        let dtype = dtype.widened();
        let mut bytes = [0; 8];
        value.into().store(dtype, &mut bytes);
        self.declare(wide(dtype), name).put(&bytes[..dtype.size()])
    }

    pub fn flag(&mut self, name: &str, value: bool) -> &mut Self {
        self.scalar(name, value, DType::Bool)
    }

    pub fn state(&mut self) -> &mut Self {
        self.declare("State*", "state").put_address(Address { slot: Slot::State, bytes: 0 })
    }

    /// A pointer to the view's first element.
    pub fn pointer(&mut self, name: &str, view: &View) -> &mut Self {
        self.declare(&format!("{}*", stored(view.dtype)), name).put_view(view)
    }

    /// A pointer, and as `{name}_step` the stride of one dimension.
    pub fn line(&mut self, name: &str, view: &View, dim: usize) -> &mut Self {
        self.pointer(name, view).stride(&format!("{name}_step"), view.layout.strides[dim])
    }

    /// A pointer with the strides of the last `rank` dimensions.
    pub fn array(&mut self, name: &str, view: &View, rank: usize) -> &mut Self {
        self.declare(&format!("Array<{}, {rank}>", stored(view.dtype)), name);
        self.put_view(view);
        for (size, stride) in view.layout.dims().skip(view.layout.rank() - rank) {
            self.put_index(if size == 1 { 0 } else { stride });
        }
        self.align(8)
    }

    pub fn walk(&mut self, name: &str, space: &Space) -> &mut Self {
        self.declare(&format!("Walk<{}, {}>", space.rank(), space.strides.len()), name);
        self.align(8).put_index(space.numel() as isize);
        for &size in &space.sizes {
            self.put_divisor(size);
        }
        for &stride in space.strides.iter().flatten() {
            self.put_index(stride);
        }
        self.align(8)
    }

    /// One or more values of the struct called `kind`; `name` says how many.
    pub fn nested(&mut self, kind: &str, name: &str, values: &[Self]) -> &mut Self {
        for value in values {
            let start = self.align(8).bytes.len();
            self.pointers.extend(value.pointers.iter().map(|&(at, to)| (start + at, to)));
            self.bytes.extend(&value.bytes);
            self.operands.extend_from_slice(&value.operands);
        }
        self.declare(kind, name).align(8)
    }
}

/// With these, `n / size` is `((n * magic >> 32) + n) >> shift` for `n` below 2^31 (Granlund and
/// Montgomery, "Division by invariant integers using multiplication", 1994).
fn reciprocal(size: u64) -> (u32, u32) {
    let power = size.next_power_of_two();
    ((((power - size) << 32) / size + 1) as u32, power.trailing_zeros())
}

#[cfg(test)]
mod tests {
    #[test]
    fn multiplying_by_a_reciprocal_divides_exactly() {
        let near_powers = (1..30).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]);
        for size in (1..1000).chain(near_powers).chain([50257, 1 << 30]) {
            let (magic, shift) = super::reciprocal(size);
            let last = ((1 << 31) - 1) / size * size;
            for n in [0, size - 1, size, last - 1, last, (1 << 31) - 1] {
                let sum = ((n * u64::from(magic)) >> 32) as u32 + n as u32;
                assert_eq!(u64::from(sum >> shift), n / size, "{n} / {size}");
            }
        }
    }
}
