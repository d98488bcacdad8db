// The tiled product of `left(batch, row, k)` and `right(batch, k, column)`. A group of 16 by 16
// threads takes a square of the output, and each thread keeps QUADS² blocks of 4 by 4 in
// registers. Slabs of the operands, DEPTH thick, pass through the group's memory.

const SIDE = 16u * QUADS;
// One more than a slab's width, which spreads its rows over the banks of memory.
const PITCH = SIDE + 1u;

var<workgroup> left_slab: array<vec4<T>, DEPTH * PITCH>;
var<workgroup> right_slab: array<vec4<T>, DEPTH * PITCH>;

// The depth and the quad that a thread fetches, such that neighbours read neighbouring memory.
fn fetched(thread: u32, along_k: u32) -> vec2<u32> {
    return select(vec2(thread / SIDE, thread % SIDE), vec2(thread % DEPTH, thread / DEPTH), along_k != 0u);
}

// Rows and columns past the edge repeat the last one, and their results are dropped.
fn left_quad(batch: u32, row: u32, k: u32) -> vec4<T> {
    let rows = min(row + vec4(0u, 1u, 2u, 3u), vec4(p.m - 1u));
    return vec4(left(batch, rows.x, k), left(batch, rows.y, k), left(batch, rows.z, k), left(batch, rows.w, k));
}

fn right_quad(batch: u32, k: u32, column: u32) -> vec4<T> {
    let at = min(column + vec4(0u, 1u, 2u, 3u), vec4(p.n - 1u));
    return vec4(right(batch, k, at.x), right(batch, k, at.y), right(batch, k, at.z), right(batch, k, at.w));
}

fn tiled(group: u32, thread: u32) {
    let first_column = group % p.across * SIDE * 4u;
    let first_row = group / p.across % p.down * SIDE * 4u;
    let part = group / (p.across * p.down) % p.parts;
    let batch = group / (p.across * p.down * p.parts);
    let x = thread % 16u;
    let y = thread / 16u;
    let fetches = thread < DEPTH * SIDE;
    let from_left = fetched(thread, p.left_along_k);
    let from_right = fetched(thread, p.right_along_k);

    var totals: array<vec4<T>, 4u * QUADS * QUADS>;
    let end = min(p.k, (part + 1u) * p.span);
    for (var start = part * p.span; start < end; start += DEPTH) {
        var a = vec4<T>();
        var b = vec4<T>();
        if fetches & (start + from_left.x < end) { a = left_quad(batch, first_row + 4u * from_left.y, start + from_left.x); }
        if fetches & (start + from_right.x < end) { b = right_quad(batch, start + from_right.x, first_column + 4u * from_right.y); }
        workgroupBarrier();
        if fetches {
            left_slab[from_left.x * PITCH + from_left.y] = a;
            right_slab[from_right.x * PITCH + from_right.y] = b;
        }
        workgroupBarrier();
        // One long chain of like terms would round the same way at each. A small square has the
        // registers to sum each slab apart.
        var sums = array<vec4<T>, 4u * QUADS * QUADS>();
        if QUADS > 1u { sums = totals; }
        for (var first = 0u; first < rolled(DEPTH); first += UNROLLED) {
            for (var i = 0u; i < UNROLLED * QUADS * QUADS; i++) {
                let k = first + i / (QUADS * QUADS);
                let block = i % (QUADS * QUADS);
                let rows = left_slab[k * PITCH + block / QUADS * 16u + y];
                let columns = right_slab[k * PITCH + block % QUADS * 16u + x];
                sums[4u * block] += rows.x * columns;
                sums[4u * block + 1u] += rows.y * columns;
                sums[4u * block + 2u] += rows.z * columns;
                sums[4u * block + 3u] += rows.w * columns;
            }
        }
        if QUADS > 1u {
            totals = sums;
        } else {
            for (var i = 0u; i < 4u; i++) { totals[i] += sums[i]; }
        }
    }

    // The totals leave through a copy: indexing them in this loop would move them out of registers.
    var results = totals;
    for (var i = 0u; i < rolled(16u * QUADS * QUADS); i++) {
        let row = first_row + (i / 16u / QUADS * 16u + y) * 4u + i / 4u % 4u;
        let column = first_column + (i / 16u % QUADS * 16u + x) * 4u + i % 4u;
        if (row < p.m) & (column < p.n) { finish_part(part, batch, row, column, results[i / 4u][i % 4u]); }
    }
}
