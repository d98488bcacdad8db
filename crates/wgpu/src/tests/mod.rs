//! The backend suite on an adapter, both with all that it offers and with only what WebGPU
//! guarantees. Each test opens a device of its own, since a fault goes to whoever reads next.

mod limits;
mod translation;

use rushlight_suite::{NAMED_OPS, Options, suite};
use wgpu::{Features, Limits};

use crate::runtime::{Gpu, adapters::found};

/// The first adapter, held to `limits` and without optional features if any are given.
fn open(limits: Option<Limits>) -> &'static Gpu {
    let adapter = pollster::block_on(found()).first().expect("an adapter");
    let features = if limits.is_some() { Features::empty() } else { adapter.features() };
    let gpu = Gpu::open("wgpu:0".into(), adapter, features, limits.unwrap_or(adapter.limits()));
    Box::leak(Box::new(pollster::block_on(gpu).expect("a device")))
}

fn options(f64: bool, seed: u64, cases: usize) -> Options {
    Options { f64, seed, cases, relaxed_floats: true, takes: NAMED_OPS, ..Options::default() }
}

mod native {
    use super::*;
    suite!(open(None), options(open(None).abilities.f64, 0, 24), #[ignore = "needs an adapter"]);
}

mod portable {
    use super::*;
    suite!(open(Some(Limits::defaults())), options(false, 48, 12), #[ignore = "needs an adapter"]);
}
