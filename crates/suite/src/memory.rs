//! Allocating, writing and reading, from several threads at once.

use rushlight_kernel::{Backend, Buffer, Error};

use crate::draw::Draw;
use crate::{Options, Report};

/// Buffers keep their bytes, at any size and offset, and an absurd size is a clean error.
pub fn memory(backend: &'static dyn Backend, options: &Options) -> Report {
    let refused = backend.allocate(usize::MAX / 4);
    let clean = matches!(refused, Err(Error::OutOfMemory { .. } | Error::Unsupported(_)));
    assert!(clean, "an impossible allocation gave {refused:?}");

    let round_trips = |seed| {
        let draw = &mut Draw::new(seed, options);
        let mut live = Vec::new();
        let mut checked = 0;
        for size in (0..options.cases).map(|case| case * case * (1 + case % 3)) {
            let bytes: Vec<_> = (0..size).map(|_| draw.bits() as u8).collect();
            live.push((Buffer::from_bytes(backend, &bytes).expect("write"), bytes));
            let chosen = draw.between(0, live.len() - 1);
            let (buffer, bytes) = &mut live[chosen];
            let from = draw.between(0, bytes.len()) & !3;
            let end = draw.between(from, bytes.len());
            bytes[from..end].fill(draw.bits() as u8);
            buffer.write(from, &bytes[from..end]).expect("write a part");
            let start = draw.between(0, bytes.len());
            let mut found = vec![0; draw.between(0, bytes.len() - start)];
            buffer.read(start, &mut found).expect("read");
            assert!(found == bytes[start..][..found.len()], "seed {seed}: {buffer:?} changed");
            checked += found.len();
            if draw.one_in(2) {
                live.swap_remove(chosen);
            }
        }
        checked
    };
    let checked = std::thread::scope(|scope| {
        let threads = [0, 1, 2].map(|i| scope.spawn(move || round_trips(options.seed + i)));
        threads.into_iter().map(|thread| thread.join().expect("a thread failed")).sum()
    });
    Report { passed: options.cases, checked, ..Report::default() }
}
