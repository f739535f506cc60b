// Put before every other file. Kernel parameters are all 64 bits wide, which is how the host passes them.

using u64 = unsigned long long;

__device__ inline u64 thread_index() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }

__device__ inline u64 thread_count() { return u64(gridDim.x) * blockDim.x; }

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
