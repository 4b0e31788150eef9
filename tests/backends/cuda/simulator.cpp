#undef _FORTIFY_SOURCE  // which forbids jumping between stacks
#include "simulator.h"

#include <setjmp.h>
#include <ucontext.h>

Dimensions threadIdx, blockIdx, blockDim, gridDim;
unsigned long long shared[(48 * 1024 + 64) / 8];  // with a margin in which an overrun shows

enum Fault { NONE, DEADLOCK, WRONG_MASK, SHARED_OVERRUN };

static const unsigned MAX_THREADS = 1024;
static const unsigned long long WHOLE_BLOCK = 1ull << 32;

static struct Thread {
    jmp_buf place;
    unsigned long long waits_for;  // a mask of its warp, or WHOLE_BLOCK
    char offered[16];
    bool started, done;
    char stack[(1 << 16) + 64];
} threads[MAX_THREADS];

static jmp_buf scheduler;
static unsigned current, count;
static Fault fault;
static bool is_strict;  // whether a thread that has returned is still waited for
static void (*kernel)(void**);
static void** arguments;

static void wait_for(unsigned long long group) {
    threads[current].waits_for = group;
    if (!_setjmp(threads[current].place)) _longjmp(scheduler, 1);
}

void __syncthreads() { wait_for(WHOLE_BLOCK); }

void __syncwarp(unsigned mask) {
    if (!(mask >> current % 32 & 1)) fault = WRONG_MASK;
    wait_for(mask);
}

unsigned simulator::lane() { return current % 32; }

void simulator::shuffle(unsigned mask, void* value, unsigned bytes, unsigned source_lane) {
    if (source_lane >= 32 || !(mask >> source_lane & 1)) fault = WRONG_MASK, source_lane = lane();
    memcpy(threads[current].offered, value, bytes);
    __syncwarp(mask);
    memcpy(value, threads[current - lane() + source_lane].offered, bytes);
    __syncwarp(mask);
}

static void start() {
    while (true) {
        kernel(arguments);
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
    auto belongs = [&](unsigned k) {
        const bool is_gone = k >= count || threads[k].done;
        return (group == WHOLE_BLOCK || group >> k % 32 & 1) && (is_strict || !is_gone);
    };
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
            threadIdx = {current % blockDim.x, current / blockDim.x % blockDim.y, current / blockDim.x / blockDim.y};
            resume(threads[current]);
            moved = true;
        }
        for (unsigned k = 0; k < count; ++k)
            if (threads[k].waits_for) release(k);
    }
    for (unsigned k = 0; k < count; ++k)
        if (!threads[k].done) fault = DEADLOCK, threads[k].started = false;
}

extern "C" Fault launch(
    void (*function)(void**), void** addresses, const Dimensions* sizes, unsigned bytes, bool strict
) {
    static bool backwards;
    kernel = function, arguments = addresses, is_strict = strict, fault = NONE;
    gridDim = sizes[0], blockDim = sizes[1], count = blockDim.x * blockDim.y * blockDim.z;
    for (unsigned block = 0; block < gridDim.x * gridDim.y * gridDim.z && !fault; ++block) {
        blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
        memset(shared, 0x7f, bytes + 64);
        run_block(backwards ^= true);
        for (unsigned k = bytes; k < bytes + 64; ++k)
            if (((char*)shared)[k] != 0x7f) fault = SHARED_OVERRUN;
    }
    return fault;
}
