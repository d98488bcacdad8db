//! Looking inside: where the time goes, where a NaN came from, and what a graph holds.

mod anomaly;
mod diagram;
#[cfg(feature = "std")]
mod profile;

pub use anomaly::detect_anomaly;
pub(crate) use anomaly::{check_outputs, is_detecting_anomalies};
pub use diagram::Diagram;
#[cfg(feature = "std")]
pub use profile::{Profile, Row, profile, span};
#[cfg(feature = "std")]
pub(crate) use profile::{is_profiling, note_fallback, timed};
#[cfg(not(feature = "std"))]
pub(crate) use without_a_clock::*;

#[cfg(not(feature = "std"))]
mod without_a_clock {
    use rushlight_kernel::Spec;

    use crate::{Device, Result};

    pub fn is_profiling() -> bool {
        false
    }

    pub fn note_fallback() {}

    pub fn timed<'a, T>(
        _: Device,
        _: &'static str,
        _: impl Iterator<Item = &'a Spec>,
        run: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        run()
    }
}
