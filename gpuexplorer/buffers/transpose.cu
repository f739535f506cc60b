// A copy whose ends run along different axes. A tile passes through shared memory, so both ends move whole rows.
constexpr int TILE = 32, TILE_ROWS = 8;

struct Axis {
    long long size, dst_stride_bytes, src_stride_bytes;
};

struct Plan {
    char* dst;
    const char* src;
    Axis written, read, others[2];  // `written` is the destination's fastest axis, and `read` the source's
};

template <class Word> __device__ void transpose(const Plan& plan) {
    __shared__ Word tile[TILE][TILE + 1];  // the extra column spreads a column over the banks
    const Axis written = plan.written, read = plan.read;
    unsigned rest = blockIdx.x;
    const auto take = [&rest](unsigned count) {
        const long long index = rest % count;
        rest /= count;
        return index;
    };
    // The first of the others may be a vector's components, which share sectors, so its blocks run together.
    const long long inner = take(plan.others[0].size);
    const long long w = take((written.size + TILE - 1) / TILE) * TILE, r = take((read.size + TILE - 1) / TILE) * TILE;
    const char* src = plan.src + inner * plan.others[0].src_stride_bytes + rest * plan.others[1].src_stride_bytes;
    char* dst = plan.dst + inner * plan.others[0].dst_stride_bytes + rest * plan.others[1].dst_stride_bytes;
    const int lane = threadIdx.x;

#pragma unroll
    for (int pass = 0; pass < TILE / TILE_ROWS; ++pass) {
        const int row = pass * TILE_ROWS + threadIdx.y;
        if (w + row < written.size && r + lane < read.size)
            tile[row][lane] = *(const Word*)(src + (w + row) * written.src_stride_bytes + (r + lane) * read.src_stride_bytes);
    }
    __syncthreads();
#pragma unroll
    for (int pass = 0; pass < TILE / TILE_ROWS; ++pass) {
        const int row = pass * TILE_ROWS + threadIdx.y;
        if (w + lane < written.size && r + row < read.size)
            *(Word*)(dst + (w + lane) * written.dst_stride_bytes + (r + row) * read.dst_stride_bytes) = tile[lane][row];
    }
}

extern "C" __global__ void transpose_1(Plan plan) { transpose<unsigned char>(plan); }
extern "C" __global__ void transpose_2(Plan plan) { transpose<unsigned short>(plan); }
extern "C" __global__ void transpose_4(Plan plan) { transpose<unsigned>(plan); }
extern "C" __global__ void transpose_8(Plan plan) { transpose<unsigned long long>(plan); }
