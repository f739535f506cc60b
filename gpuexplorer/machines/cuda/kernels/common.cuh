// Put before every other file. Kernel parameters are all 64 bits wide, which is how the host passes them.

using u64 = unsigned long long;

__device__ inline u64 thread_index() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }

__device__ inline u64 thread_count() { return u64(gridDim.x) * blockDim.x; }

// In a grid that passes over `count` vectors several times, this block's place in its pass.
__device__ inline unsigned block_in_pass(u64 count, unsigned vectors_a_block) {
    return blockIdx.x % unsigned((count + vectors_a_block - 1) / vectors_a_block);
}

__device__ inline u64 now_ns() {
    u64 ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

// Adds to mismatch[0] the bytes that differ, and lowers mismatch[1] to the offset of the first.
__device__ inline void compare(uint4 found, uint4 wanted, u64 vector_index, u64* mismatch) {
    const unsigned differences[4] = {found.x ^ wanted.x, found.y ^ wanted.y, found.z ^ wanted.z, found.w ^ wanted.w};
    if (!(differences[0] | differences[1] | differences[2] | differences[3])) return;
    u64 wrong = 0, first = 0;
#pragma unroll
    for (int byte = 15; byte >= 0; --byte) {
        if (differences[byte / 4] >> byte % 4 * 8 & 0xff) ++wrong, first = byte;
    }
    atomicAdd(mismatch, wrong);
    atomicMin(mismatch + 1, vector_index * 16 + first);
}

// A stripe is the 32 vectors, 512 bytes, that one warp moves.
__device__ inline bool in_odd_stripe(u64 vector_index) { return vector_index / 32 % 2; }

// Volatile, so that the compiler cannot fold the repeats of a timed loop into one.
__device__ inline uint4 load_past_l1(const uint4* from) {
    uint4 v;
    asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(from));
    return v;
}

__device__ inline void store_past_l1(uint4* to, uint4 v) {
    asm volatile("st.global.cg.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
}
