//! The allocator of regions, against a model.

use std::mem::MaybeUninit;

use rushlight_kernel::Buffer;
use rushlight_micro::backend;
use rushlight_micro::memory::ALIGNMENT;
use rushlight_pool::{Account, Refusal};

/// Lends and drops seeded blocks, each filled with a byte of its own, and gives the high water.
fn churn(region: &'static mut [MaybeUninit<u8>], mut seed: u64) -> Result<usize, Refusal> {
    let mut draw = |limit: usize| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) as usize % limit
    };
    let (bounds, account) = (region.as_ptr_range(), Account::in_region(region, ALIGNMENT));
    let mut live: Vec<(Buffer, Vec<u8>)> = Vec::new();
    for round in 0..2000 {
        if draw(40) >= live.len() {
            let bytes = vec![round as u8; draw(300)];
            // SAFETY: this backend's handles are addresses of that alignment.
            let mut buffer = unsafe { account.lend(backend(), bytes.len()) }?;
            let (start, end) = (buffer.handle(), buffer.handle() + bytes.len());
            assert!(start % ALIGNMENT == 0 && bounds.start.addr() <= start);
            assert!(end <= bounds.end.addr());
            buffer.write(0, &bytes).unwrap();
            live.push((buffer, bytes));
        } else {
            let (buffer, bytes) = live.swap_remove(draw(live.len()));
            let mut found = vec![0; bytes.len()];
            buffer.read(0, &mut found).unwrap();
            assert_eq!(found, bytes, "two blocks overlapped");
        }
    }
    live.clear();
    let high_water = account.high_water().unwrap();
    // SAFETY: as above.
    drop(unsafe { account.lend(backend(), high_water - ALIGNMENT) }?);
    assert_eq!(account.high_water(), Some(high_water), "freed blocks were not joined");
    assert_eq!(account.close(), (0, 0));
    Ok(high_water)
}

#[test]
fn the_high_water_is_the_least_region_that_serves() {
    // Each starts three bytes past a boundary.
    let region = |size: usize| {
        let memory = vec![MaybeUninit::uninit(); size + 2 * ALIGNMENT].leak();
        let start = memory.as_ptr().align_offset(ALIGNMENT) + 3;
        &mut memory[start..][..size]
    };
    for seed in 0..20 {
        let needed = churn(region(1 << 16), seed).unwrap();
        assert_eq!(churn(region(needed), seed), Ok(needed));
        let size = needed - 1;
        assert_eq!(churn(region(size), seed), Err(Refusal::TooSmall { size, needed }));
    }
}
