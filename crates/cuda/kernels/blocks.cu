// GGML's blocks, decoded eight neighbouring values at a time. `quant` in the kernel crate
// defines the formats; the planner sets FORMAT, and the values and bytes in a block.

constexpr int OCTET = 8;

// Blocks of an even size start on an even address, and so do their fields.
DEVICE u64 eight_bytes(const u8* from) {
    u64 bytes = 0;
    if constexpr (BYTES % 2 == 0) {
        UNROLL for (int i = 0; i < 4; i++) bytes |= (u64)((const u16*)from)[i] << 16 * i;
    } else {
        UNROLL for (int i = 0; i < 8; i++) bytes |= (u64)from[i] << 8 * i;
    }
    return bytes;
}

// Fields `i` to `i + 7`, a byte each. The lowest bits of `run` bytes come first, then the next.
DEVICE u64 fields(const u8* from, int bits, int run, int i) {
    const int pass = i / run, per_byte = 8 / bits;
    const u64 bytes = eight_bytes(from + pass / per_byte * run + i % run);
    return bytes >> pass % per_byte * bits & 0x0101010101010101ull * ((1 << bits) - 1);
}

// 16 in a byte for each bit that is set.
DEVICE u64 fifth_bits(u32 bits) {
    const u32 low = (bits & 15) * 0x02040810u, high = (bits >> 4) * 0x02040810u;
    return ((u64)high << 32 | low) & 0x1010101010101010ull;
}

DEVICE f32 half_at(const u8* from) { return from_f16(*(const u16*)from); }

// Values `at` to `at + 7` of a list of blocks.
DEVICE Run<f32, OCTET> decode(const u8* blocks, idx at) {
    const u8* block = blocks + at / LENGTH * BYTES;
    const int i = at % LENGTH;
    u64 integers;
    int zero = 0;
    f32 scale, least = 0;
    if constexpr (FORMAT == Q4_0 || FORMAT == Q4_1 || FORMAT == Q5_0 || FORMAT == Q5_1) {
        integers = fields(block + BYTES - 16, 4, 16, i);
        if (FORMAT == Q5_0 || FORMAT == Q5_1) integers |= fifth_bits(block[BYTES - 20 + i / 8]);
        scale = half_at(block);
        if (FORMAT == Q4_1 || FORMAT == Q5_1) least = -half_at(block + 2);
        else zero = FORMAT == Q4_0 ? 8 : 16;
    } else if constexpr (FORMAT == Q8_0) {
        integers = eight_bytes(block + 2 + i) ^ 0x8080808080808080ull;
        zero = 128;
        scale = half_at(block);
    } else if constexpr (FORMAT == Q2K) {
        integers = fields(block + 16, 2, 32, i);
        scale = half_at(block + 80) * (block[i / 16] & 15);
        least = half_at(block + 82) * (block[i / 16] >> 4);
    } else if constexpr (FORMAT == Q3K) {
        integers = fields(block + 32, 2, 32, i) | fields(block, 1, 32, i) << 2;
        zero = 4;
        const int group = i / 16, low = block[96 + group % 8] >> group / 8 * 4 & 15;
        const int high = block[104 + group % 4] >> group / 4 * 2 & 3;
        scale = half_at(block + 108) * ((low | high << 4) - 32);
    } else if constexpr (FORMAT == Q4K || FORMAT == Q5K) {
        integers = fields(block + BYTES - 128, 4, 32, i);
        if (FORMAT == Q5K) integers |= fields(block + 16, 1, 32, i) << 4;
        const int group = i / 32, shared = block[12 + group % 4];
        const int own_scale = block[4 + group % 4], own_least = block[8 + group % 4];
        scale = half_at(block) * (group < 4 ? own_scale & 63 : (shared & 15) | own_scale >> 6 << 4);
        least = half_at(block + 2) * (group < 4 ? own_least & 63 : shared >> 4 | own_least >> 6 << 4);
    } else if constexpr (FORMAT == Q6K) {
        integers = fields(block, 4, 64, i) | fields(block + 128, 2, 32, i) << 4;
        zero = 32;
        scale = half_at(block + 208) * (signed char)block[192 + i / 16];
    } else if constexpr (FORMAT == Iq4Nl) {
        integers = fields(block + 2, 4, 16, i);
        scale = half_at(block);
    } else if constexpr (FORMAT == Iq4Xs) {
        integers = fields(block + 8, 4, 16, i);
        const int group = i / 32, low = block[4 + group / 2] >> group % 2 * 4 & 15;
        const int high = block[2 + group / 4] >> group % 4 * 2 & 3;
        scale = half_at(block) * ((low | high << 4) - 32);
    } else {
        integers = fields(block + 1, 4, 16, i);
        const u32 exponent = block[0];
        scale = __uint_as_float(exponent < 2 ? 1u << (21 + exponent) : (exponent - 1) << 23);
    }

    Run<f32, OCTET> values;
    UNROLL for (int lane = 0; lane < OCTET; lane++) {
        int integer = (int)(integers >> 8 * lane & 255) - zero;
        // Twice each four-bit float's size is a nibble of this number.
        if (FORMAT == Mxfp4) integer = (int)(0xc8643210u >> integer % 8 * 4 & 15) * (integer < 8 ? 1 : -1);
        if (FORMAT == Iq4Nl || FORMAT == Iq4Xs) {
            // The levels, each raised by 128, are the bytes of these numbers.
            const u64 levels = integer < 8 ? 0x766a5d4f3f2d1801ull : 0xf1d9c5b5a6998d81ull;
            integer = (int)(levels >> integer % 8 * 8 & 255) - 128;
        }
        values[lane] = scale * integer - least;
    }
    return values;
}
