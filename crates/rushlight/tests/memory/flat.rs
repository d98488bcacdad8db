//! Memory stays flat through a long run. This is a binary of its own, with one test, because it
//! counts every byte of the process.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rushlight::prelude::*;

static LIVE: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: each call goes unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Runs 10,000 steps, and compares the heap and the device after the 100th and after the last.
fn assert_flat(name: &str, mut step: impl FnMut(&Tensor, &Tensor) -> Result<Tensor>) -> Result<()> {
    // Five batches an epoch, the last of them short.
    let loader = DataLoader::new(data::iris()?, 32).shuffle(0);
    let mut run = |steps| -> Result<_> {
        for batch in std::iter::repeat(&loader).flatten().take(steps) {
            let (x, y) = batch?;
            _ = step(&x, &y)?;
        }
        Ok((LIVE.load(Relaxed), Device::cpu().memory().in_use))
    };
    assert_eq!(run(100)?, run(9_900)?, "{name}");
    Ok(())
}

#[test]
fn memory_is_flat_over_ten_thousand_steps() -> Result<()> {
    let (first, last) = (nn::Linear::new(4, 8)?, nn::Linear::new(8, 3)?);
    let model = nn::sequential![first, Tensor::relu, nn::Dropout::new(0.1), last];
    let optimizer = optim::AdamW::new(model.parameters(), 0.01)?;
    let scheduler = optim::Scheduler::new(&optimizer, optim::ExponentialLR::new(0.999))?;
    let eager = |x: &Tensor, y: &Tensor| {
        let loss = nn::cross_entropy(&model.forward(x)?, y)?;
        optimizer.step(loss.backward()?).map(|()| loss)
    };
    let compiled = compile(eager);
    assert_flat("without backward", |x, _| model.forward(x))?;
    assert_flat("eager", eager)?;
    assert_flat("compiled", |x, y| scheduler.step().and_then(|()| compiled.call((x, y))))
}
