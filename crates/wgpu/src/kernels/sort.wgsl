// A merge sort in which every item finds its own place, so threads never wait for each other and
// a line may be of any length.

fn goes_before(a: T, b: T) -> bool {
    return select(precedes_T(a, b), precedes_T(b, a), p.descending != 0u);
}

// Sorts each run of `span` items, by counting those that go before.
fn rank_in_run(line: u32, at: u32) {
    let item = term(line, at);
    let start = at - at % p.span;
    var place = start;
    for (var other = start; other < min(p.length, start + p.span); other++) {
        let value = term(line, other).value;
        place += u32(select(goes_before(value, item.value), !goes_before(item.value, value), other < at));
    }
    emit(line, place, item);
}

// Merges pairs of sorted runs. Of equal items, those of the earlier run go first.
fn merge_runs(line: u32, at: u32) {
    let item = term(line, at);
    let run = at / p.span;
    let start = min(p.length, (run ^ 1u) * p.span);
    var low = start;
    var high = min(p.length, start + p.span);
    while low < high {
        let middle = (low + high) / 2u;
        let value = term(line, middle).value;
        if select(goes_before(value, item.value), !goes_before(item.value, value), (run & 1u) == 1u) {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    emit(line, (run & ~1u) * p.span + at % p.span + (low - start), item);
}
