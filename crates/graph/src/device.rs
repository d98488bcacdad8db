//! Backends as values that can be compared.

use rushlight_kernel::Backend;

/// The backend that holds a value.
#[derive(Clone, Copy)]
pub struct Device(pub &'static dyn Backend);

// A backend without fields has no address of its own, so the name settles it.
impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        core::ptr::eq(self.0, other.0)
            || (core::ptr::addr_eq(self.0, other.0) && self.0.name() == other.0.name())
    }
}

impl Eq for Device {}
