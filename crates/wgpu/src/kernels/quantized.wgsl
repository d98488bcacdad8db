// GGML's blocks, decoded a value at a time. `quant` in the kernel crate defines the formats.

fn byte(block: u32, at: u32) -> u32 { return blocks(block, at).x; }
fn signed_byte(block: u32, at: u32) -> i32 { return i32(byte(block, at) ^ 128u) - 128; }
fn half_at(block: u32, at: u32) -> f32 { return decode_f16(byte(block, at) | (byte(block, at + 1u) << 8u)); }

// Field `i` from the byte `at` on. The lowest bits of `run` bytes come first, then the next.
fn field(block: u32, at: u32, bits: u32, run: u32, i: u32) -> i32 {
    let turn = i / run;
    let per_byte = 8u / bits;
    let whole = byte(block, at + turn / per_byte * run + i % run);
    return i32((whole >> (turn % per_byte * bits)) & ((1u << bits) - 1u));
}

fn five_bits(block: u32, at: u32, i: u32) -> i32 {
    return field(block, at + 4u, 4u, 16u, i) | (field(block, at, 1u, 1u, i) << 4u);
}

// From the byte `at`, 4 for a group's scale and 8 for its minimum.
fn six_bits(block: u32, at: u32, group: u32) -> f32 {
    let own = byte(block, at + group % 4u);
    let low = (byte(block, 12u + group % 4u) >> (at - 4u)) & 15u;
    return f32(select(low | ((own >> 6u) << 4u), own & 63u, group < 4u));
}

fn scaled_by_six_bits(block: u32, i: u32, integer: i32) -> f32 {
    let scale = half_at(block, 0u) * six_bits(block, 4u, i / 32u);
    return scale * f32(integer) - half_at(block, 2u) * six_bits(block, 8u, i / 32u);
}

// Value `i` of a block, in each format.
fn q4_0(block: u32, i: u32) -> f32 { return half_at(block, 0u) * f32(field(block, 2u, 4u, 16u, i) - 8); }
fn q4_1(block: u32, i: u32) -> f32 { return half_at(block, 0u) * f32(field(block, 4u, 4u, 16u, i)) + half_at(block, 2u); }
fn q5_0(block: u32, i: u32) -> f32 { return half_at(block, 0u) * f32(five_bits(block, 2u, i) - 16); }
fn q5_1(block: u32, i: u32) -> f32 { return half_at(block, 0u) * f32(five_bits(block, 4u, i)) + half_at(block, 2u); }
fn q8_0(block: u32, i: u32) -> f32 { return half_at(block, 0u) * f32(signed_byte(block, 2u + i)); }

fn q2_k(block: u32, i: u32) -> f32 {
    let both = byte(block, i / 16u);
    let scale = half_at(block, 80u) * f32(both & 15u);
    return scale * f32(field(block, 16u, 2u, 32u, i)) - half_at(block, 82u) * f32(both >> 4u);
}

fn q3_k(block: u32, i: u32) -> f32 {
    let scale = field(block, 96u, 4u, 8u, i / 16u) | (field(block, 104u, 2u, 4u, i / 16u) << 4u);
    let integer = field(block, 32u, 2u, 32u, i) | (field(block, 0u, 1u, 32u, i) << 2u);
    return half_at(block, 108u) * f32((scale - 32) * (integer - 4));
}

fn q4_k(block: u32, i: u32) -> f32 { return scaled_by_six_bits(block, i, field(block, 16u, 4u, 32u, i)); }

fn q5_k(block: u32, i: u32) -> f32 {
    return scaled_by_six_bits(block, i, field(block, 48u, 4u, 32u, i) | (field(block, 16u, 1u, 32u, i) << 4u));
}

fn q6_k(block: u32, i: u32) -> f32 {
    let integer = field(block, 0u, 4u, 64u, i) | (field(block, 128u, 2u, 32u, i) << 4u);
    return half_at(block, 208u) * f32(signed_byte(block, 192u + i / 16u) * (integer - 32));
}

fn mxfp4(block: u32, i: u32) -> f32 {
    let code = u32(field(block, 1u, 4u, 16u, i));
    // Twice each four-bit float's size is a nibble of this number.
    let size = f32((0xc8643210u >> (code % 8u * 4u)) & 15u);
    return scale_f32(select(-size, size, code < 8u), i32(byte(block, 0u)) - 128);
}

// The levels of IQ4_NL and IQ4_XS, each raised by 128, are the bytes of these words.
fn iq4_level(code: i32) -> i32 {
    let words = vec4(0x3f2d1801u, 0x766a5d4fu, 0xa6998d81u, 0xf1d9c5b5u);
    return i32((words[u32(code) / 4u] >> (u32(code) % 4u * 8u)) & 255u) - 128;
}

fn iq4_nl(block: u32, i: u32) -> f32 { return half_at(block, 0u) * f32(iq4_level(field(block, 2u, 4u, 16u, i))); }

fn iq4_xs(block: u32, i: u32) -> f32 {
    let scale = field(block, 4u, 4u, 1u, i / 32u) | (field(block, 2u, 2u, 1u, i / 32u) << 4u);
    return half_at(block, 0u) * f32(scale - 32) * f32(iq4_level(field(block, 8u, 4u, 16u, i)));
}

fn dequantize(i: u32) { set_output(i, T(decoded(i / LENGTH, i % LENGTH))); }

// Element `k` of a row of weights.
fn weight(row: u32, k: u32) -> T { return T(decoded(row * p.row_blocks + k / LENGTH, k % LENGTH)); }

// As `weight`, in the matrix that a row of the input picks.
fn chosen_weight(picker: u32, row: u32, k: u32) -> T {
    let choice = indices(picker);
    if !check_index(choice, p.choices) { return T(); }
    return weight(choice.x * p.weight_rows + row, k);
}
