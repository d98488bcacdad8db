use alloc::vec::Vec;

use super::*;

fn addresses(layout: &Layout) -> Vec<usize> {
    let mut found = Vec::new();
    layout.for_each_index(|index| found.push(layout.address(index)));
    found
}

#[test]
fn a_reshaped_view_visits_the_same_addresses() {
    let base = Layout::contiguous(&[4, 6, 2]);
    let views = [
        base.permute(&[1, 0, 2]),
        base.flip(0).flip(1).flip(2),
        Layout::contiguous(&[4, 6, 4]).slice(2, 1, 2, 2),
        Layout::contiguous(&[2]).expand(&[4, 6, 2]),
    ];
    let shapes: [&[usize]; 5] = [&[48], &[24, 2], &[2, 2, 12], &[6, 1, 2, 2, 2], &[3, 16, 1]];
    let mut without_copy = 0;
    for (view, shape) in views.iter().flat_map(|view| shapes.map(|shape| (view, shape))) {
        if let Some(reshaped) = view.reshape(shape) {
            assert_eq!(addresses(&reshaped), addresses(view), "{view:?} as {shape:?}");
            without_copy += 1;
        }
    }
    assert_eq!(without_copy, 13);
}

#[test]
fn dimensions_merge_only_where_every_layout_steps_evenly() {
    let shape = [2, 1, 3, 4];
    let base = Layout::contiguous(&shape);
    let merged = |other: &Layout| {
        let dims = merge_dims(&shape, [&base, other].into_iter(), (0..4).rev());
        Vec::from_iter(dims.iter().map(|dim| (dim.size, dim.innermost)))
    };
    assert_eq!(merged(&base.flip(0).flip(2).flip(3)), [(24, 3)]);
    assert_eq!(merged(&base.flip(3)), [(4, 3), (6, 2)]);
    assert_eq!(merged(&Layout::contiguous(&[3, 4]).expand(&shape)), [(12, 3), (2, 0)]);
    assert_eq!(merged(&Layout::contiguous(&[3, 1]).expand(&shape)), [(4, 3), (3, 2), (2, 0)]);
}

#[test]
fn channels_last_order_survives_a_change_of_size() {
    let image = Layout::dense(&[2, 3, 4, 5], [0, 2, 3, 1].into_iter());
    assert!(image.is_dense() && !image.is_contiguous());
    assert_eq!(image.dense_like(&[2, 3, 2, 2]).strides[..], [12, 1, 6, 3]);
}

#[test]
fn a_layout_follows_the_view_of_another_unless_that_crosses_dimensions() {
    let dense = Layout::contiguous(&[3, 16]);
    let other = Layout::contiguous(&[40, 3]).slice(0, 5, 16, 2).permute(&[1, 0]).flip(0);
    let heads = |layout: &Layout| {
        let split = layout.slice(1, 4, 12, 1).reshape(&[3, 2, 2, 3]).expect("a view");
        split.flip(2).permute(&[1, 0, 2, 3])
    };
    let seen = other.seen_as(&dense, &heads(&dense)).expect("a layout");
    assert_eq!(addresses(&seen), addresses(&heads(&other)));
    let flat = Layout::contiguous(&[48]);
    assert!(other.seen_as(&dense, &flat.slice(0, 12, 8, 1)).is_none());
    assert!(other.seen_as(&dense, &flat.slice(0, 12, 8, 1).flip(0)).is_none());
}

#[test]
fn windows_overlap_and_dilate() {
    assert_eq!(addresses(&Layout::contiguous(&[7]).window(0, 2, 2, 3)), [0, 3, 2, 5]);
}
