//! Other forms of a buffer's contents, such as a weight packed for a microkernel. They stay with
//! the buffer, so every plan and thread shares them, and they go when it is written or dropped.

use alloc::sync::Arc;
use core::any::Any;

#[cfg(feature = "std")]
pub(super) use kept::Derived;
#[cfg(not(feature = "std"))]
pub(super) use never_kept::Derived;

use crate::Buffer;

/// A form is made when it is asked for this often with no write between. A target network that
/// follows its model at every step, and runs once or twice in each, never gets there.
const USES_TO_DERIVE: usize = 3;

impl Buffer {
    /// The form of the contents that `key` stands for, which `derive` makes once it has been asked
    /// for a few times. It is only for the [constants](crate::Call::constants) of a call.
    pub fn derived<T: Any + Send + Sync>(
        &self,
        key: &[isize],
        derive: impl FnOnce() -> Option<T>,
    ) -> Option<Arc<T>> {
        self.derived.get(key, USES_TO_DERIVE, derive)
    }

    /// As [`derived`](Self::derived), for a form that each use would otherwise make for itself.
    pub fn derived_at_once<T: Any + Send + Sync>(
        &self,
        key: &[isize],
        derive: impl FnOnce() -> Option<T>,
    ) -> Option<Arc<T>> {
        self.derived.get(key, 1, derive)
    }

    /// Notes that the contents will probably never change. Until they do, the buffer is among the
    /// [constants](crate::Call::constants) of eager products, as it is of a plan's.
    pub fn mark_constant(&self) {
        self.derived.mark_constant();
    }

    /// Whether it has been [marked](Self::mark_constant), and not written since.
    #[inline]
    pub fn is_constant(&self) -> bool {
        self.derived.is_constant()
    }

    /// Drops what was [derived](Self::derived). Whoever launches a kernel that overwrites a buffer
    /// which may have been a constant calls this first.
    #[inline]
    pub fn forget_derived(&self) {
        self.derived.forget();
    }
}

#[cfg(feature = "std")]
mod kept {
    use alloc::boxed::Box;
    use alloc::vec::Vec;
    use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
    use std::sync::OnceLock;

    use rushlight_system::Lock;

    use super::{Any, Arc};

    #[derive(Default)]
    pub struct Derived {
        forms: OnceLock<Box<Lock<Vec<Form>>>>,
        /// Whether the contents are expected to stay as they are.
        is_constant: AtomicBool,
    }

    struct Form {
        key: Vec<isize>,
        uses: usize,
        value: Option<Arc<dyn Any + Send + Sync>>,
    }

    impl Derived {
        /// The form with this key, which is made once it has been asked for `uses_to_derive` times.
        pub fn get<T: Any + Send + Sync>(
            &self,
            key: &[isize],
            uses_to_derive: usize,
            derive: impl FnOnce() -> Option<T>,
        ) -> Option<Arc<T>> {
            let mut forms = self.forms.get_or_init(Box::default).lock();
            let position = forms.iter().position(|form| form.key == key).unwrap_or(forms.len());
            if position == forms.len() {
                forms.push(Form { key: key.into(), uses: 0, value: None });
            }
            let form = &mut forms[position];
            form.uses = form.uses.saturating_add(1);
            if form.uses == uses_to_derive {
                form.value = derive().map(|value| Arc::new(value) as _);
            }
            form.value.clone()?.downcast().ok()
        }

        pub fn mark_constant(&self) {
            self.is_constant.store(true, Relaxed);
        }

        #[inline]
        pub fn is_constant(&self) -> bool {
            self.is_constant.load(Relaxed)
        }

        #[inline]
        pub fn forget(&self) {
            self.is_constant.store(false, Relaxed);
            if let Some(forms) = self.forms.get() {
                forms.lock().clear();
            }
        }
    }
}

/// Without `std`, memory is too scarce for a second form of anything.
#[cfg(not(feature = "std"))]
mod never_kept {
    use super::Arc;

    #[derive(Default)]
    pub struct Derived {}

    impl Derived {
        pub fn get<T>(
            &self,
            _: &[isize],
            _: usize,
            _: impl FnOnce() -> Option<T>,
        ) -> Option<Arc<T>> {
            None
        }

        pub fn mark_constant(&self) {}

        pub fn is_constant(&self) -> bool {
            false
        }

        pub fn forget(&self) {}
    }
}
