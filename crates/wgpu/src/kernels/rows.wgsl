// The fused ops on rows. Each row has `lanes` neighbouring threads, which take every `lanes`th
// column. Threads beyond the last row repeat it and write nothing, since all must meet at barriers.

struct Share { row: u32, lane: u32, thread: u32, writes: bool }

fn share_of(group: u32, thread: u32) -> Share {
    let row = group * (THREADS / p.lanes) + thread / p.lanes;
    return Share(min(row, p.rows - 1u), thread % p.lanes, thread, row < p.rows);
}

fn row_sum(s: Share, part: T) -> T {
    var total = part;
    for (var distance = 1u; distance < p.lanes; distance *= 2u) { total += exchange(total, s.thread, distance); }
    return total;
}

fn row_mean(s: Share, part: T) -> T { return row_sum(s, part) / T(p.columns); }

// The greatest of the row, and the sum of its exponentials once that is taken off.
fn exponential_sum(s: Share) -> vec2<T> {
    var most = x(s.row, 0u);
    for (var c = s.lane; c < p.columns; c += p.lanes) { most = max(most, x(s.row, c)); }
    for (var distance = 1u; distance < p.lanes; distance *= 2u) { most = max(most, exchange(most, s.thread, distance)); }
    var total = T();
    for (var c = s.lane; c < p.columns; c += p.lanes) { total += exp_T(x(s.row, c) - most); }
    return vec2(most, row_sum(s, total));
}

fn softmax(group: u32, thread: u32) {
    let s = share_of(group, thread);
    let sums = exponential_sum(s);
    let logarithm = log_T(sums.y);
    for (var c = s.lane; s.writes & (c < p.columns); c += p.lanes) {
        let shifted = x(s.row, c) - sums.x;
        set_output(s.row, c, select(exp_T(shifted) / sums.y, shifted - logarithm, LOGARITHM));
    }
}

fn softmax_backward(group: u32, thread: u32) {
    let s = share_of(group, thread);
    var total = T();
    for (var c = s.lane; c < p.columns; c += p.lanes) { total += grad(s.row, c) * select(y(s.row, c), T(1.0), LOGARITHM); }
    total = row_sum(s, total);
    for (var c = s.lane; s.writes & (c < p.columns); c += p.lanes) {
        let g = grad(s.row, c);
        set_output(s.row, c, select(y(s.row, c) * (g - total), g - exp_T(y(s.row, c)) * total, LOGARITHM));
    }
}

fn cross_entropy(group: u32, thread: u32) {
    let s = share_of(group, thread);
    let sums = exponential_sum(s);
    if s.writes & (s.lane == 0u) {
        let wanted = label(s.row);
        var loss = T();
        if any(wanted != ignored()) && check_index(wanted, p.columns) {
            loss = log_T(sums.y) - (x(s.row, wanted.x) - sums.x);
        }
        set_loss(s.row, loss);
        set_logsumexp(s.row, sums.x + log_T(sums.y));
    }
}

fn cross_entropy_backward(row: u32, c: u32) {
    let wanted = label(row);
    let slope = exp_T(x(row, c) - logsumexp(row)) - T(u32(wanted.x == c));
    set_output(row, c, select(slope * grad(row), T(), all(wanted == ignored())));
}

fn norm(group: u32, thread: u32) {
    let s = share_of(group, thread);
    var centre = T();
    if CENTERED {
        // Measured from one of their own, equal values have an exact mean.
        let origin = x(s.row, 0u);
        for (var c = s.lane; c < p.columns; c += p.lanes) { centre += x(s.row, c) - origin; }
        centre = origin + row_mean(s, centre);
    }
    var squares = T();
    for (var c = s.lane; c < p.columns; c += p.lanes) { squares += (x(s.row, c) - centre) * (x(s.row, c) - centre); }
    let factor = 1.0 / sqrt_T(row_mean(s, squares) + eps());
    for (var c = s.lane; s.writes & (c < p.columns); c += p.lanes) {
        set_output(s.row, c, (x(s.row, c) - centre) * factor * weight(c) + bias(c));
    }
    if s.writes & (s.lane == 0u) {
        set_mean(s.row, centre);
        set_rstd(s.row, factor);
    }
}

fn normalised(row: u32, c: u32) -> T { return (x(row, c) - mean(row)) * rstd(row); }

fn norm_backward(group: u32, thread: u32) {
    let s = share_of(group, thread);
    var level = T();
    var along = T();
    for (var c = s.lane; c < p.columns; c += p.lanes) {
        let g = grad(s.row, c) * weight(c);
        level += g;
        along += g * normalised(s.row, c);
    }
    if CENTERED { level = row_mean(s, level); } else { level = T(); }
    along = row_mean(s, along);
    for (var c = s.lane; s.writes & (c < p.columns); c += p.lanes) {
        set_output(s.row, c, (grad(s.row, c) * weight(c) - level - normalised(s.row, c) * along) * rstd(s.row));
    }
}
