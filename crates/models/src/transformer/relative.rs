//! T5 and MPNet learn a bias on attention for each range of distances.

/// Which of `count` buckets holds `distance`. Half of them hold one distance each, and the rest
/// widen geometrically up to `max_distance`.
pub(crate) fn distance_bucket(distance: usize, count: usize, max_distance: usize) -> usize {
    let exact = count / 2;
    if distance < exact {
        return distance;
    }
    // In the reference's precision, which decides the distances on a bucket's edge.
    let span = (max_distance as f64 / exact as f64).ln() as f32;
    let share = (distance as f32 / exact as f32).ln() / span;
    let bucket = exact + (share * (count - exact) as f32) as usize;
    bucket.min(count - 1)
}
