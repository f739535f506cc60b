// Only reading, or only writing, a GPU's memory. The pattern is computed, because loading it would be traffic too.
// Each grid passes over the buffer as many times as it is large enough to.

constexpr int READ_VECTORS_A_THREAD = 4;

__device__ inline uint4 hashed(u64 vector_index) {
    unsigned h = unsigned(vector_index) * 0x9E3779B1u + unsigned(vector_index >> 32);
    h ^= h >> 15;
    return make_uint4(h * 0x85EBCA6Bu, h * 0xC2B2AE35u, h * 0x27D4EB2Fu, h * 0x165667B1u);
}

// `flip` is all ones to write poison.
extern "C" __global__ void write_only(uint4* buffer, u64 count, u64 flip) {
    const u64 at = u64(block_in_pass(count, blockDim.x)) * blockDim.x + threadIdx.x;
    const uint4 v = hashed(at);
    if (at < count) buffer[at] = make_uint4(v.x ^ flip, v.y ^ flip, v.z ^ flip, v.w ^ flip);
}

// Comparing is what keeps the loads from being optimised away, and it verifies them as well.
extern "C" __global__ void read_only(const uint4* __restrict__ buffer, u64 count, u64* mismatch) {
    const unsigned vectors_a_block = READ_VECTORS_A_THREAD * blockDim.x;
    const u64 first = u64(block_in_pass(count, vectors_a_block)) * vectors_a_block + threadIdx.x;
    uint4 held[READ_VECTORS_A_THREAD];
#pragma unroll
    for (int k = 0; k < READ_VECTORS_A_THREAD; ++k) {
        if (first + k * blockDim.x < count) held[k] = load_past_l1(buffer + first + k * blockDim.x);
    }
#pragma unroll
    for (int k = 0; k < READ_VECTORS_A_THREAD; ++k) {
        const u64 at = first + k * blockDim.x;
        if (at < count) compare(held[k], hashed(at), at, mismatch);
    }
}
