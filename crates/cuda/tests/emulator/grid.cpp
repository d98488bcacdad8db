// Runs a grid, one block at a time. Each thread has a stack of its own and runs until it must wait,
// and each warp runs as far ahead of the next as barriers allow. The order flips at every launch,
// so that a missing barrier shows. Layouts of registers are those in the PTX manual.

#include <sys/mman.h>

#include <algorithm>
#include <bit>

#include "emulator.h"

// Saves the callee's registers on this stack, and takes them from another.
extern "C" void switch_stack(void** save, void* resume);
asm(R"(
    .pushsection .text
    .globl switch_stack
    .hidden switch_stack
switch_stack:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

namespace {

enum Waiting { Nothing, Warp, Block, Finished };

// What a lane shows the rest of its warp.
union Offer {
    unsigned word;
    const uint16_t* row;
    struct { float a[8], b[4]; };
};

struct Thread {
    void* stack;
    Waiting waiting;
    bool vote;
    unsigned meetings;
    // Two, so that a lane can offer again before the others have looked.
    Offer offers[2];
    std::vector<std::pair<void*, const void*>> copies;
};

constexpr size_t STACK = (256 << 10) + 64;
Thread threads[1024];
void* scheduler;
const Work* kernel;
bool any_vote;
size_t shared_size;

Thread& self() { return threads[hooks.thread.x]; }
int lane() { return hooks.thread.x % 32; }

void wait_for(Waiting what) {
    self().waiting = what;
    switch_stack(&self().stack, scheduler);
}

// Waits for all 32 lanes, and gives a way to see their offers.
auto meet(const Offer& offer) {
    const int turn = self().meetings++ % 2;
    self().offers[turn] = offer;
    wait_for(Warp);
    return [warp = &self() - lane(), turn](int lane) -> const Offer& { return warp[lane].offers[turn]; };
}

void require_shared(const void* address) {
    const size_t at = (const char*)address - (char*)hooks.shared;
    REQUIRE(at % 16 == 0 && at < shared_size);
}

float from_half(unsigned short bits, bool bf16) {
    return bf16 ? std::bit_cast<float>((unsigned)bits << 16) : (float)std::bit_cast<_Float16>(bits);
}

unsigned short to_half(float x, bool bf16) {
    if (!bf16) return std::bit_cast<unsigned short>((_Float16)x);
    const unsigned bits = std::bit_cast<unsigned>(x), kept = bits >> 16, rest = bits & 0xffff;
    return x != x ? 0x7fff : kept + (rest > 0x8000 || (rest == 0x8000 && kept % 2));
}

void load_matrices(unsigned* to, const void* row, bool transpose) {
    require_shared(row);
    const auto of = meet({.row = (const uint16_t*)row});
    for (int matrix = 0; matrix < 4; matrix++) {
        auto element = [&](int r, int c) -> unsigned {
            return transpose ? of(8 * matrix + c).row[r] : of(8 * matrix + r).row[c];
        };
        to[matrix] = element(lane() / 4, lane() % 4 * 2) | element(lane() / 4, lane() % 4 * 2 + 1) << 16;
    }
}

void multiply(float* c, const unsigned* a, const unsigned* b, bool bf16) {
    Offer offer;
    for (int i = 0; i < 8; i++) offer.a[i] = from_half(a[i / 2] >> i % 2 * 16, bf16);
    for (int i = 0; i < 4; i++) offer.b[i] = from_half(b[i / 2] >> i % 2 * 16, bf16);
    const auto of = meet(offer);
    for (int i = 0; i < 4; i++) {
        const int row = lane() / 4 + i / 2 * 8, column = lane() % 4 * 2 + i % 2;
        double sum = c[i];
        for (int k = 0; k < 16; k++) {
            sum += (double)of(row % 8 * 4 + k % 8 / 2).a[k / 8 * 4 + row / 8 * 2 + k % 2] *
                   of(column * 4 + k % 8 / 2).b[k / 8 * 2 + k % 2];
        }
        c[i] = sum;
    }
}

// The destination is spoilt at once, and filled as late as the hardware might.
void start_copy(void* to, const void* from) {
    require_shared(to);
    REQUIRE((uintptr_t)from % 16 == 0);
    memset(to, 0xff, 16);
    self().copies.emplace_back(to, from);
}

void finish_copies() {
    for (auto [to, from] : self().copies) from ? memcpy(to, from, 16) : memset(to, 0, 16);
    self().copies.clear();
}

void start() {
    (*kernel)();
    REQUIRE(self().copies.empty());
    wait_for(Finished);
}

// Whether all of some threads wait for this. It may not be just some of them.
bool all_wait(Thread* first, int count, Waiting what) {
    const int found = std::count_if(first, first + count, [&](Thread& t) { return t.waiting == what; });
    REQUIRE(found == 0 || found == count);
    return found == count;
}

void run_block(int count, bool backwards) {
    static char* stacks = (char*)mmap(nullptr, 1024 * STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(hooks.shared, 0xff, shared_size);
    for (int i = 0; i < count; i++) {
        void** top = (void**)(stacks + (i + 1) * STACK);
        top[-2] = (void*)start;
        threads[i].stack = top - 8;
        threads[i].meetings = 0;
    }
    do {
        any_vote = std::any_of(threads, threads + count, [](Thread& t) { return t.vote; });
        for (int first = 0; first < count; first += 32) {
            do {
                for (int i = first; i < first + 32; i++) {
                    hooks.thread.x = backwards ? count - 1 - i : i;
                    switch_stack(&scheduler, self().stack);
                }
            } while (all_wait(&self() - lane(), 32, Warp));
        }
    } while (all_wait(threads, count, Block));
}

}  // namespace

Hooks hooks = {
    .barrier = [](bool vote) { return self().vote = vote, wait_for(Block), any_vote; },
    .shuffle = [](unsigned value, int lane) { return meet({.word = value})(lane % 32).word; },
    .load_matrices = load_matrices,
    .multiply = multiply,
    .start_copy = start_copy,
    .finish_copies = finish_copies,
    .from_half = from_half,
    .to_half = to_half,
};

void run_grid(const Work& thread, unsigned blocks, unsigned count, unsigned shared_bytes) {
    alignas(128) static char shared[256 << 10];
    static bool backwards;
    backwards = !backwards;
    kernel = &thread, hooks.shared = shared, shared_size = shared_bytes;
    for (unsigned i = 0; i < blocks; i++) {
        hooks.block.x = backwards ? blocks - 1 - i : i;
        run_block(count, backwards);
    }
}

double get(const void* data, Number type, int64_t at) {
    if (type == Number::F64) return ((const double*)data)[at];
    if (type == Number::F32) return ((const float*)data)[at];
    return from_half(((const uint16_t*)data)[at], type == Number::BF16);
}

void put(void* data, Number type, int64_t at, double value) {
    if (type == Number::F64) ((double*)data)[at] = value;
    else if (type == Number::F32) ((float*)data)[at] = value;
    else ((uint16_t*)data)[at] = to_half(value, type == Number::BF16);
}
