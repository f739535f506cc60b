// Latency inside one GPU: a shuffled chain for the cache levels, and single lines for each SM's distance to L2.

// The k-th node of a chain of `nodes`: a bijection on a power of two, repeated until it lands inside the chain.
__device__ inline u64 shuffled(u64 k, u64 nodes) {
    const int bits = 64 - __clzll(nodes);
    const u64 mask = (1ull << bits) - 1;
    do {
        for (int round = 0; round < 3; ++round) {
            k = (k * 0x9E3779B97F4A7C15ull + 0x2545F491ull) & mask;
            k ^= k >> (bits + 1) / 2;
        }
    } while (k >= nodes);
    return k;
}

__device__ inline u64 follow_through_l1(u64 address) {
    asm volatile("ld.global.ca.u64 %0, [%0];" : "+l"(address)::"memory");
    return address;
}

__device__ inline u64 follow_past_l1(u64 address) {
    asm volatile("ld.global.cg.u64 %0, [%0];" : "+l"(address)::"memory");
    return address;
}

extern "C" __global__ void chain_build(u64 base, u64 nodes, u64 stride) {
    const u64 k = thread_index();
    if (k >= nodes) return;
    *reinterpret_cast<u64*>(base + shuffled(k, nodes) * stride) = base + shuffled((k + 1) % nodes, nodes) * stride;
}

// One block. All its threads first read the whole chain in order, which leaves the caches as a lap by one thread
// would, in a thousandth of the time. result: nanoseconds, cycles, and whether every pointer was right.
extern "C" __global__ void chain_follow(u64 base, u64 nodes, u64 stride, u64 first, u64 loads, u64* result) {
    bool inside = true;
    for (u64 k = threadIdx.x; k < nodes; k += blockDim.x) {
        inside &= follow_through_l1(base + shuffled((first + k) % nodes, nodes) * stride) - base < nodes * stride;
    }
    inside = __syncthreads_and(inside);
    if (threadIdx.x) return;
    const u64 expected_end = base + shuffled((first + loads) % nodes, nodes) * stride;
    u64 address = base + shuffled(first % nodes, nodes) * stride;
    const u64 started_ns = now_ns(), started_cycles = clock64();
#pragma unroll 16
    for (unsigned load = inside ? unsigned(loads) : 0; load; --load) address = follow_through_l1(address);
    result[2] = inside && address == expected_end;
    result[1] = clock64() - started_cycles;
    result[0] = now_ns() - started_ns;
}

// One one-thread block on each SM; they take turns. Each line points to itself. turns: tickets given, and served.
// A block's row of `rows` is its SM's id and then the cycles of `loads` loads of each line.
extern "C" __global__ void sm_latencies(u64 base, u64 lines, u64 stride, u64 loads, u64* turns, u64* rows) {
    const u64 ticket = atomicAdd(turns, 1);
    while (*reinterpret_cast<volatile u64*>(turns + 1) != ticket) {
#if __CUDA_ARCH__ >= 700
        __nanosleep(20000);
#else  // Pascal cannot sleep. Waiting on the clock keeps its polls as rare.
        for (const u64 since_ns = now_ns(); now_ns() - since_ns < 20000;) {}
#endif
    }
    volatile u64* row = rows + blockIdx.x * (lines + 1);
    for (u64 line = 0; line < lines; ++line) {
        u64 address = base + line * stride, cycles = 0;
        for (int pass = 0; pass < 2; ++pass) {  // the first brings the line, and this code, into cache
            const u64 started_cycles = clock64();
            for (unsigned load = unsigned(loads); load; --load) address = follow_past_l1(address);
            if (!address) __trap();  // makes the clock wait for the last load
            cycles = clock64() - started_cycles;
        }
        row[line + 1] = cycles;
    }
    unsigned sm;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    row[0] = sm;
    atomicAdd(turns + 1, 1);
}
