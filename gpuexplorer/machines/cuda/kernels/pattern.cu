// The pattern is a tile of `period` vectors, repeated from vector `shift` on. See machines/pattern.py.

// Bit 0 of `poison` inverts the even stripes and bit 1 the odd ones.
extern "C" __global__ void pattern_fill(uint4* buffer, u64 count, const uint4* tile, u64 period, u64 shift, u64 poison) {
    const u64 at = thread_index();
    if (at >= count) return;
    const unsigned flip = poison >> in_odd_stripe(at) & 1 ? ~0u : 0u;
    const uint4 v = tile[(at + shift) % period];
    buffer[at] = make_uint4(v.x ^ flip, v.y ^ flip, v.z ^ flip, v.w ^ flip);
}

// mismatch[0] counts the wrong bytes, and mismatch[1] falls to the offset of the first.
extern "C" __global__ void pattern_check(const uint4* buffer, u64 count, const uint4* tile, u64 period, u64 shift,
                                         u64* mismatch) {
    const u64 at = thread_index();
    if (at >= count) return;
    const uint4 found = buffer[at], wanted = tile[(at + shift) % period];
    const unsigned differences[4] = {found.x ^ wanted.x, found.y ^ wanted.y, found.z ^ wanted.z, found.w ^ wanted.w};
    if (!(differences[0] | differences[1] | differences[2] | differences[3])) return;
    u64 wrong = 0, first = 0;
#pragma unroll
    for (int byte = 15; byte >= 0; --byte) {
        if (differences[byte / 4] >> byte % 4 * 8 & 0xff) ++wrong, first = byte;
    }
    atomicAdd(mismatch, wrong);
    atomicMin(mismatch + 1, at * 16 + first);
}
