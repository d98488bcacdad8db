// One pass of a stable merge sort: sorted runs of `a.run` elements merge, `a.fan` at a time.
// Each thread finds its element's new rank by bisecting the other runs, so a line may be of any
// length. The walk's operands are the old and new values and positions, at the start of a line,
// and the position along it.

// NaN is the greatest.
template <class W> DEVICE bool less(W x, W y) { return x < y || (x == x && y != y); }

KERNEL(a) {
    const idx point = thread_number();
    if (point >= a.walk.count) return;
    const auto at = a.walk.at(point);
    const idx position = at.offset[4];
    const T* line = a.values + at.offset[0];
    const T value = line[position * a.values_step];
    auto precedes = [&](T x, T y) { return less(widen(a.descending ? y : x), widen(a.descending ? x : y)); };

    const idx own = position - position % a.run;
    idx start = own - position / a.run % a.fan * a.run;
    idx rank = start + position - own;
    for (int sibling = 0; sibling < a.fan && start < a.length; sibling++, start += a.run) {
        if (start == own) continue;
        idx low = start, high = minimum(start + a.run, a.length);
        while (low < high) {
            const idx middle = low + (high - low) / 2;
            const T other = line[middle * a.values_step];
            // Equal values keep their order.
            if (start < own ? !precedes(value, other) : precedes(other, value)) low = middle + 1;
            else high = middle;
        }
        rank += low - start;
    }

    a.new_values[at.offset[2] + rank * a.new_values_step] = value;
    a.new_positions[at.offset[3] + rank * a.new_positions_step] =
        a.run == 1 ? position : a.positions[at.offset[1] + position * a.positions_step];
}
