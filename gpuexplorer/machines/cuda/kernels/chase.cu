// Launched with a one-thread block on each SM, of which only `block` works. Where it ends proves the loads were right.
extern "C" __global__ void chase(u64 start, u64 loads, u64 block, u64* end) {
    if (blockIdx.x != block) return;
    u64 address = start;
    for (u64 load = 0; load < loads; ++load) address = *reinterpret_cast<const u64*>(address);
    *end = address;
}
