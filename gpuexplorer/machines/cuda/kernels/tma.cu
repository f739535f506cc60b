// A copy by the tensor memory accelerator: each one-thread block moves one chunk through shared memory.

constexpr unsigned TMA_CHUNK_VECTORS = 512;

extern "C" __global__ void copy_tma(uint4* dst, const uint4* src, u64 count) {
#if __CUDA_ARCH__ >= 900
    __shared__ alignas(128) uint4 chunk[TMA_CHUNK_VECTORS];
    __shared__ u64 arrival;
    const u64 first = u64(block_in_pass(count, TMA_CHUNK_VECTORS)) * TMA_CHUNK_VECTORS;
    const unsigned bytes = 16 * unsigned(min(count - first, u64(TMA_CHUNK_VECTORS)));
    const unsigned staged = __cvta_generic_to_shared(chunk), barrier = __cvta_generic_to_shared(&arrival);

    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(staged),
                 "l"(src + first), "r"(bytes), "r"(barrier)
                 : "memory");
    for (unsigned arrived = 0; !arrived;) {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(arrived)
                     : "r"(barrier)
                     : "memory");
    }
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(dst + first), "r"(staged), "r"(bytes)
                 : "memory");
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
    asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
#else
    __trap();
#endif
}
