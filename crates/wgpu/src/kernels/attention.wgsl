// Attention that never stores its scores. A group of 8 by 8 threads owns 32 rows, of queries or of
// keys, and goes through the other kind 32 at a time. A thread holds a 4 by 4 block of each tile,
// with the owned rows down each of the matrix's columns.

alias Block = mat4x4<f32>;
// A 4 by 4 block for each 32 columns of a head.
alias Totals = array<Block, CHUNKS>;

const TILE = 32u;
// One more than a tile's width in quads, which spreads its rows over the banks of memory.
const PITCH = 9u;
const FOUR = vec4(0u, 1u, 2u, 3u);

var<workgroup> owned_tile: array<vec4<f32>, TILE * PITCH>;
var<workgroup> other_tile: array<vec4<f32>, TILE * PITCH>;

// The rows of one head of an operand, from `first`.
struct Rows { operand: u32, head: u32, first: u32 }

const QUERY = 0u;
const KEY = 1u;
const VALUE = 2u;
const GRADIENT = 3u;

fn width_of(rows: Rows) -> u32 { return select(p.value_width, p.key_width, rows.operand <= KEY); }
fn count_of(rows: Rows) -> u32 { return select(p.queries, p.keys, (rows.operand == KEY) | (rows.operand == VALUE)); }

fn element(rows: Rows, row: u32, column: u32) -> f32 {
    let at = rows.first + row;
    if (at >= count_of(rows)) | (column >= width_of(rows)) { return 0.0; }
    if rows.operand == QUERY { return q(rows.head, at, column); }
    if rows.operand == KEY { return k(rows.head, at, column); }
    if rows.operand == VALUE { return v(rows.head, at, column); }
    return grad(rows.head, at, column);
}

fn elements(rows: Rows, row: vec4<u32>, column: vec4<u32>) -> vec4<f32> {
    return vec4(element(rows, row.x, column.x), element(rows, row.y, column.y), element(rows, row.z, column.z), element(rows, row.w, column.w));
}

fn multiply_tiles(thread: u32) -> Block {
    workgroupBarrier();
    var total = Block();
    for (var start = 0u; start < rolled(TILE); start += UNROLLED) {
        for (var i = 0u; i < UNROLLED; i++) {
            let a = owned_tile[(start + i) * PITCH + thread / 8u];
            let b = other_tile[(start + i) * PITCH + thread % 8u];
            total += Block(a * b.x, a * b.y, a * b.z, a * b.w);
        }
    }
    workgroupBarrier();
    return total;
}

// The dot product of each owned row with each other row.
fn dots(owned: Rows, other: Rows, thread: u32) -> Block {
    var total = Block();
    for (var start = 0u; start < width_of(owned); start += TILE) {
        for (var quad = thread / TILE; quad < 8u; quad += 2u) {
            let column = vec4(start + thread % TILE);
            owned_tile[thread % TILE * PITCH + quad] = elements(owned, 4u * quad + FOUR, column);
            other_tile[thread % TILE * PITCH + quad] = elements(other, 4u * quad + FOUR, column);
        }
        total += multiply_tiles(thread);
    }
    return total;
}

// Adds to each owned row the other rows, each times its weight.
fn accumulate(totals: ptr<function, Totals>, weights: Block, other: Rows, thread: u32) {
    for (var j = 0u; j < 4u; j++) { owned_tile[(thread % 8u * 4u + j) * PITCH + thread / 8u] = weights[j]; }
    for (var chunk = 0u; chunk < rolled(CHUNKS); chunk++) {
        for (var row = thread / 8u; row < TILE; row += 8u) {
            other_tile[row * PITCH + thread % 8u] = elements(other, vec4(row), chunk * TILE + thread % 8u * 4u + FOUR);
        }
        let product = multiply_tiles(thread);
        for (var i = 0u; i < CHUNKS; i++) { if i == chunk { (*totals)[i] += product; } }
    }
}

// What the eight threads that share some owned rows hold for them: the greatest, and the sum.
fn across(part: vec4<f32>, thread: u32) -> mat2x4<f32> {
    other_tile[thread] = part;
    workgroupBarrier();
    var most = part;
    var total = vec4<f32>();
    for (var i = thread & ~7u; i <= (thread | 7u); i++) {
        most = max(most, other_tile[i]);
        total += other_tile[i];
    }
    workgroupBarrier();
    return mat2x4(most, total);
}

fn score(head: u32, query: u32, key: u32, product: f32) -> f32 {
    if (query >= p.queries) | (key >= p.keys) | ((p.causal != 0u) & (key > query)) { return -infinity_f32(); }
    return product * scale() + mask(head, query, key);
}

fn scores(head: u32, query: vec4<u32>, key: vec4<u32>, products: vec4<f32>) -> vec4<f32> {
    var result: vec4<f32>;
    for (var i = 0u; i < 4u; i++) { result[i] = score(head, query[i], key[i], products[i]); }
    return result;
}

// `exp(x - most)`, but zero for a hidden key even if all are hidden.
fn share(x: f32, most: f32) -> f32 { return select(exp_f32(x - most), 0.0, is_infinite_f32(x) & has_minus_f32(x)); }

fn shares(x: vec4<f32>, most: vec4<f32>) -> vec4<f32> {
    return vec4(share(x.x, most.x), share(x.y, most.y), share(x.z, most.z), share(x.w, most.w));
}

// Loops over a block's columns always work on the first, and then move it to the end. An index
// that is not constant would move the block out of registers.
fn turned(block: Block, last: vec4<f32>) -> Block { return Block(block[1], block[2], block[3], last); }

fn scale_rows(block: Block, by: vec4<f32>) -> Block { return Block(block[0] * by, block[1] * by, block[2] * by, block[3] * by); }

fn owned_rows(operand: u32, group: u32) -> Rows { return Rows(operand, group / p.tiles, group % p.tiles * TILE); }
fn keys_seen(queries: Rows) -> u32 { return select(p.keys, min(p.keys, queries.first + TILE), p.causal != 0u); }

fn store_totals(totals: Totals, rows: Rows, thread: u32) {
    var results = totals;
    for (var i = 0u; i < rolled(16u * CHUNKS); i++) {
        let row = rows.first + thread / 8u * 4u + i / 4u % 4u;
        let column = i / 16u * TILE + thread % 8u * 4u + i % 4u;
        if (row < count_of(rows)) & (column < width_of(rows)) {
            set_result(rows.operand, rows.head, row, column, results[i / 16u][i % 4u][i / 4u % 4u]);
        }
    }
}

fn forward(group: u32, thread: u32) {
    let queries = owned_rows(QUERY, group);
    let query = queries.first + thread / 8u * 4u;
    var totals: Totals;
    var most = vec4(-infinity_f32());
    var mass = vec4<f32>();
    for (var first = 0u; first < keys_seen(queries); first += TILE) {
        var block = dots(queries, Rows(KEY, queries.head / p.sharing, first), thread);
        for (var j = 0u; j < rolled(4u); j++) {
            block = turned(block, scores(queries.head, query + FOUR, vec4(first + thread % 8u * 4u + j), block[0]));
        }
        let raised = max(most, across(max(max(block[0], block[1]), max(block[2], block[3])), thread)[0]);
        let decay = shares(most, raised);
        most = raised;
        for (var j = 0u; j < rolled(4u); j++) { block = turned(block, shares(block[0], most)); }
        mass = mass * decay + block[0] + block[1] + block[2] + block[3];
        for (var chunk = 0u; chunk < CHUNKS; chunk++) { totals[chunk] = scale_rows(totals[chunk], decay); }
        accumulate(&totals, block, Rows(VALUE, queries.head / p.sharing, first), thread);
    }
    mass = across(mass, thread)[1];
    let factor = select(1.0 / mass, vec4<f32>(), mass == vec4<f32>());
    for (var chunk = 0u; chunk < CHUNKS; chunk++) { totals[chunk] = scale_rows(totals[chunk], factor); }
    store_totals(totals, Rows(GRADIENT, queries.head, queries.first), thread);
    let i = thread % 8u;
    if (i < 4u) & (query + i < p.queries) { set_logsumexp(queries.head, query + i, most[i] + log_f32(mass[i])); }
}

// The weights that queries gave keys, and the gradients of their dot products.
fn slopes(head: u32, query: vec4<u32>, key: vec4<u32>, products: vec4<f32>, slope: vec4<f32>) -> mat2x4<f32> {
    let at = min(query, vec4(p.queries - 1u));
    let totals = vec4(logsumexp(head, at.x), logsumexp(head, at.y), logsumexp(head, at.z), logsumexp(head, at.w));
    let deltas = vec4(delta(head, at.x), delta(head, at.y), delta(head, at.z), delta(head, at.w));
    let weights = shares(scores(head, query, key, products), totals);
    return mat2x4(weights, weights * (slope - deltas) * scale());
}

fn query_gradient(group: u32, thread: u32) {
    let queries = owned_rows(QUERY, group);
    var totals: Totals;
    for (var first = 0u; first < keys_seen(queries); first += TILE) {
        let keys = Rows(KEY, queries.head / p.sharing, first);
        var products = dots(queries, keys, thread);
        var block = dots(owned_rows(GRADIENT, group), Rows(VALUE, keys.head, first), thread);
        for (var j = 0u; j < rolled(4u); j++) {
            let query = queries.first + thread / 8u * 4u + FOUR;
            let both = slopes(queries.head, query, vec4(first + thread % 8u * 4u + j), products[0], block[0]);
            products = turned(products, both[0]);
            block = turned(block, both[1]);
        }
        accumulate(&totals, block, keys, thread);
    }
    store_totals(totals, queries, thread);
}

fn key_and_value_gradients(group: u32, thread: u32) {
    let keys = owned_rows(KEY, group);
    let values = owned_rows(VALUE, group);
    var key_totals: Totals;
    var value_totals: Totals;
    for (var head = keys.head * p.sharing; head < (keys.head + 1u) * p.sharing; head++) {
        for (var first = keys.first * p.causal; first < p.queries; first += TILE) {
            var weights = dots(keys, Rows(QUERY, head, first), thread);
            var block = dots(values, Rows(GRADIENT, head, first), thread);
            for (var j = 0u; j < rolled(4u); j++) {
                let key = keys.first + thread / 8u * 4u + FOUR;
                let both = slopes(head, vec4(first + thread % 8u * 4u + j), key, weights[0], block[0]);
                weights = turned(weights, both[0]);
                block = turned(block, both[1]);
            }
            accumulate(&value_totals, weights, Rows(GRADIENT, head, first), thread);
            accumulate(&key_totals, block, Rows(QUERY, head, first), thread);
        }
    }
    store_totals(key_totals, keys, thread);
    store_totals(value_totals, values, thread);
}
