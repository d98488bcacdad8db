// The kernels that combine the items of lines. `term(line, at)` gives an item, and `emit` takes a
// result.

// Of two equal values, a reduction keeps the first position and a scan the last.
fn join(a: Item, b: Item) -> Item {
    let value = combine(a.value, b.value);
    let a_ties = eq_T(a.value, value) | is_nan_T(a.value);
    let b_ties = eq_T(b.value, value) | is_nan_T(b.value);
    let tie = select(min(a.position, b.position), max(a.position, b.position), KEEPS_LAST);
    return Item(value, select(select(b.position, a.position, a_ties), tie, a_ties & b_ties));
}

fn nothing() -> Item { return Item(identity(), select(~0u, 0u, KEEPS_LAST)); }

// A group reduces one chunk of several lines, with `lanes` threads to each, `lane_step` apart.
fn reduce(group: u32, thread: u32) {
    let chunk = group % p.chunks;
    let lane = thread / p.lane_step % p.lanes;
    let column = select(thread % p.lane_step, thread / p.lanes, p.lane_step == 1u);
    let line = group / p.chunks * (THREADS / p.lanes) + column;
    let end = select(0u, min(p.length, (chunk + 1u) * p.span), line < p.lines);
    var total = nothing();
    for (var at = chunk * p.span + lane; at < end; at += p.lanes) {
        total = join(total, term(line, at));
    }
    for (var distance = p.lane_step; distance < p.lane_step * p.lanes; distance *= 2u) {
        var other = Item(exchange(total.value, thread, distance), 0u);
        if POSITIONS { other.position = exchange_word(total.position, thread, distance); }
        total = join(total, other);
    }
    if (lane == 0u) & (line < p.lines) { emit(line, chunk, total); }
}

// A long scan takes the totals of its chunks, scans those, and then goes through each chunk again.
fn chunk_totals(line: u32, chunk: u32) {
    var total = nothing();
    for (var at = chunk * p.span; at < min(p.length, (chunk + 1u) * p.span); at++) {
        total = join(total, term(line, at));
    }
    emit(line, chunk, total);
}

fn scan(line: u32, chunk: u32) {
    var before = nothing();
    if chunk > 0u { before = carried(line, chunk - 1u); }
    var total = nothing();
    for (var at = chunk * p.span; at < min(p.length, (chunk + 1u) * p.span); at++) {
        total = join(total, term(line, at));
        emit(line, at, join(before, total));
    }
}
