use std::panic::{AssertUnwindSafe, catch_unwind};

use super::*;
use crate::Reference;

#[test]
fn a_range_outside_the_buffer_never_reaches_the_backend() {
    let mut buffer = Buffer::from_bytes(&Reference, &[7; 8]).unwrap();
    buffer.write(4, &[1, 2, 3]).unwrap();
    for (start, len) in [(0, 9), (8, 1), (12, 0), (usize::MAX - 3, 4)] {
        let mut bytes = alloc::vec![0; len];
        let read = catch_unwind(AssertUnwindSafe(|| buffer.read(start, &mut bytes)));
        let written = catch_unwind(AssertUnwindSafe(|| buffer.write(start, &bytes)));
        for panic in [read.unwrap_err(), written.unwrap_err()] {
            assert_eq!(panic.downcast_ref(), Some(&"a range past a buffer's end"));
        }
    }
    let mut bytes = [0; 5];
    buffer.read(3, &mut bytes).unwrap();
    assert_eq!(bytes, [7, 1, 2, 3, 7]);
}
