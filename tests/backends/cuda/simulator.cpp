#undef _FORTIFY_SOURCE  // which forbids jumping between stacks
#include "simulator.h"

#include <setjmp.h>
#include <ucontext.h>

Dimensions threadIdx, blockIdx, blockDim, gridDim;
unsigned long long shared[48 * 1024 / 8];

enum Fault { NONE, DEADLOCK, WRONG_MASK, SHARED_OVERRUN };

static const unsigned MAX_THREADS = 512;
static const unsigned long long WHOLE_BLOCK = 1ull << 32;

static struct Thread {
    jmp_buf place;
    unsigned long long waits_for;  // a mask of its warp, or WHOLE_BLOCK
    unsigned offered;
    bool started, done;
    char stack[(1 << 16) + 64];
} threads[MAX_THREADS];

static jmp_buf scheduler;
static unsigned current, count;
static Fault fault;
static void (*kernel)(const void*);
static const void* parameters;

static void wait_for(unsigned long long group) {
    threads[current].waits_for = group;
    if (!_setjmp(threads[current].place)) _longjmp(scheduler, 1);
}

void __syncthreads() { wait_for(WHOLE_BLOCK); }

void __syncwarp(unsigned mask) {
    if (!(mask >> current % 32 & 1)) fault = WRONG_MASK;
    wait_for(mask);
}

unsigned __shfl_xor_sync(unsigned mask, unsigned value, unsigned distance) {
    if (distance >= 32 || !(mask >> (current ^ distance) % 32 & 1)) fault = WRONG_MASK;
    threads[current].offered = value;
    __syncwarp(mask);
    value = threads[current ^ distance].offered;
    __syncwarp(mask);
    return value;
}

static void start() {
    while (true) {
        kernel(parameters);
        threads[current].done = true;
        wait_for(0);
    }
}

// Contexts make system calls, so one serves only to reach a new stack.
static void resume(Thread& thread) {
    if (_setjmp(scheduler)) return;
    if (thread.started) _longjmp(thread.place, 1);
    static ucontext_t context;
    thread.started = true;
    getcontext(&context);
    context.uc_stack.ss_sp = thread.stack, context.uc_stack.ss_size = sizeof thread.stack;
    makecontext(&context, start, 0);
    setcontext(&context);
}

// Lets `waiting` and its group go on, if all of them have arrived.
static void release(unsigned waiting) {
    const unsigned long long group = threads[waiting].waits_for;
    const unsigned first = group == WHOLE_BLOCK ? 0 : waiting / 32 * 32;
    const unsigned last = group == WHOLE_BLOCK ? count : first + 32;
    auto belongs = [&](unsigned k) { return group == WHOLE_BLOCK || group >> k % 32 & 1; };
    for (unsigned k = first; k < last; ++k)
        if (belongs(k) && (k >= count || threads[k].waits_for != group)) return;
    for (unsigned k = first; k < last; ++k)
        if (belongs(k)) threads[k].waits_for = 0;
}

static void run_block(bool backwards) {
    for (unsigned k = 0; k < count; ++k) threads[k].waits_for = threads[k].done = 0;
    for (bool moved = true; moved;) {
        moved = false;
        for (unsigned k = 0; k < count; ++k) {
            current = backwards ? count - 1 - k : k;
            if (threads[current].done || threads[current].waits_for) continue;
            threadIdx = {current % blockDim.x, current / blockDim.x};
            resume(threads[current]);
            moved = true;
        }
        for (unsigned k = 0; k < count; ++k)
            if (threads[k].waits_for) release(k);
    }
    for (unsigned k = 0; k < count; ++k)
        if (!threads[k].done) fault = DEADLOCK;
}

extern "C" Fault launch(
    void (*function)(const void*), const void* packed, unsigned blocks, unsigned x, unsigned y, unsigned bytes
) {
    static bool backwards;
    kernel = function, parameters = packed, fault = NONE;
    gridDim = {blocks, 1}, blockDim = {x, y}, count = x * y;
    for (unsigned block = 0; block < blocks && !fault; ++block) {
        blockIdx = {block, 0};
        memset(shared, 0x7f, bytes + 64);
        run_block(backwards ^= true);
        for (unsigned k = bytes; k < bytes + 64; ++k)
            if (((char*)shared)[k] != 0x7f) fault = SHARED_OVERRUN;
    }
    return fault;
}
