// Kernels that find their peers' memory in the table on the device. Every parameter is 64 bits wide.
using u64 = unsigned long long;

__device__ u64 thread_index() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ u64 thread_count() { return u64(gridDim.x) * blockDim.x; }

__device__ void copy_bytes(char* dst, const char* src, u64 size) {
    const u64 vectors = (u64(dst) | u64(src)) % sizeof(uint4) ? 0 : size / sizeof(uint4);
    for (u64 i = thread_index(); i < vectors; i += thread_count())
        reinterpret_cast<uint4*>(dst)[i] = reinterpret_cast<const uint4*>(src)[i];
    for (u64 i = vectors * sizeof(uint4) + thread_index(); i < size; i += thread_count()) dst[i] = src[i];
}

extern "C" __global__ void peer_put(char* const* table, u64 rank, u64 offset, const char* local, u64 size) {
    copy_bytes(table[rank] + offset, local, size);
}

extern "C" __global__ void peer_get(char* const* table, u64 rank, u64 offset, char* local, u64 size) {
    copy_bytes(local, table[rank] + offset, size);
}

// Adding in the order of ranks gives every rank the same bits. A rank outside the scope has a null entry.
template <class T> __device__ void sum(const T* const* table, u64 ranks, T* out, u64 count) {
    for (u64 i = thread_index(); i < count; i += thread_count()) {
        T total = 0;
        for (u64 rank = 0; rank < ranks; ++rank)
            if (table[rank]) total += table[rank][i];
        out[i] = total;
    }
}

#define PEER_SUM(NAME, T)                                                                          \
    extern "C" __global__ void peer_sum_##NAME(const T* const* table, u64 ranks, T* out, u64 count) { \
        sum(table, ranks, out, count);                                                             \
    }

PEER_SUM(uint8, unsigned char)
PEER_SUM(int32, int)
PEER_SUM(uint32, unsigned)
PEER_SUM(int64, long long)
PEER_SUM(uint64, u64)
PEER_SUM(float32, float)
PEER_SUM(float64, double)
