//! State that is a mode, such as training or being frozen.

use alloc::sync::Arc;
use core::sync::atomic::{AtomicBool, Ordering};

use crate::error::ensure;
use crate::{Result, overlay, trace};

/// A shared switch. A plan that read it is reused only while it has the same setting.
#[derive(Clone, Debug)]
pub(crate) struct Flag(Arc<AtomicBool>);

impl Flag {
    pub fn new(value: bool) -> Self {
        Self(Arc::new(value.into()))
    }

    pub fn get(&self) -> bool {
        let value = self.peek();
        trace::depend_on(self, value);
        overlay::setting(self, value)
    }

    /// The setting, without a trace learning of it.
    pub fn peek(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub fn set(&self, value: bool) -> Result<()> {
        ensure!(
            !trace::is_tracing(),
            Compile,
            "a replay would not repeat this change of mode; make it outside the compiled function"
        );
        if !overlay::switch(self, value) {
            self.0.store(value, Ordering::Relaxed);
        }
        Ok(())
    }

    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }
}
