// SM copies of `count` 16-byte vectors. Loads bypass L1, or a repeat could be served without crossing the link.

constexpr int LOADS_IN_FLIGHT = 12;

// Across a link: one block on each SM, with enough loads outstanding to cover the link's latency.
extern "C" __global__ void copy_strided(uint4* dst, const uint4* src, u64 count, u64 loops) {
    const u64 stride = thread_count();
    for (u64 loop = 0; loop < loops; ++loop) {
        u64 at = thread_index();
        for (; at + (LOADS_IN_FLIGHT - 1) * stride < count; at += LOADS_IN_FLIGHT * stride) {
            uint4 held[LOADS_IN_FLIGHT];
#pragma unroll
            for (int k = 0; k < LOADS_IN_FLIGHT; ++k) held[k] = load_past_l1(src + at + k * stride);
#pragma unroll
            for (int k = 0; k < LOADS_IN_FLIGHT; ++k) store_past_l1(dst + at + k * stride, held[k]);
        }
        for (; at < count; at += stride) store_past_l1(dst + at, load_past_l1(src + at));
    }
}

// Within one GPU: a vector a thread. Blocks start in address order, which keeps DRAM pages open.
extern "C" __global__ void copy_flat(uint4* __restrict__ dst, const uint4* __restrict__ src, u64 count) {
    const u64 at = thread_index();
    if (at < count) dst[at] = src[at];
}

// The same with every repeat in one launch, so that the GPU never drains between them.
extern "C" __global__ void copy_flat_repeating(uint4* __restrict__ dst, const uint4* __restrict__ src, u64 count) {
    const u64 at = u64(block_in_pass(count, blockDim.x)) * blockDim.x + threadIdx.x;
    if (at < count) dst[at] = src[at];
}

// Both ways at once: odd warps copy from src to dst, and even warps back.
extern "C" __global__ void copy_split_warp(uint4* dst, uint4* src, u64 count, u64 loops) {
    const u64 at = thread_index();
    if (at >= count) return;
    const bool forward = in_odd_stripe(at);
    for (u64 loop = 0; loop < loops; ++loop) {
        store_past_l1((forward ? dst : src) + at, load_past_l1((forward ? src : dst) + at));
    }
}

// `dst` is a multicast address: the switch repeats each store to every member.
extern "C" __global__ void copy_multicast(uint4* dst, const uint4* __restrict__ src, u64 count, u64 loops) {
#if __CUDA_ARCH__ >= 900
    for (u64 loop = 0; loop < loops; ++loop) {
#pragma unroll 4
        for (u64 at = thread_index(); at < count; at += thread_count()) {
            const uint4 bits = src[at];
            // The vector form exists only for floats. A store does no arithmetic, so every bit survives.
            asm volatile("multimem.st.relaxed.sys.global.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(dst + at),
                         "f"(__uint_as_float(bits.x)), "f"(__uint_as_float(bits.y)),
                         "f"(__uint_as_float(bits.z)), "f"(__uint_as_float(bits.w)));
        }
    }
#else
    __trap();
#endif
}
