// What a kernel that was compiled for the host asks of the emulator. It includes no header, since
// a test compiles hundreds of kernels.

#pragma once

struct Hooks {
    struct { unsigned x; } thread, block;
    void* shared;
    // Waits for the block, and says whether any thread gave true.
    bool (*barrier)(bool);
    unsigned (*shuffle)(unsigned value, int lane);
    void (*load_matrices)(unsigned* to, const void* row, bool transpose);
    void (*multiply)(float* c, const unsigned* a, const unsigned* b, bool bf16);
    // `from` is null for zeros.
    void (*start_copy)(void* to, const void* from);
    void (*finish_copies)();
    float (*from_half)(unsigned short bits, bool bf16);
    unsigned short (*to_half)(float x, bool bf16);
};
