// The pattern is a tile of `period` vectors, repeated from vector `shift` on. See machines/pattern.py.

// Bit 0 of `poison` inverts the even stripes and bit 1 the odd ones.
extern "C" __global__ void pattern_fill(uint4* buffer, u64 count, const uint4* tile, u64 period, u64 shift, u64 poison) {
    const u64 at = thread_index();
    if (at >= count) return;
    const unsigned flip = poison >> in_odd_stripe(at) & 1 ? ~0u : 0u;
    const uint4 v = tile[(at + shift) % period];
    buffer[at] = make_uint4(v.x ^ flip, v.y ^ flip, v.z ^ flip, v.w ^ flip);
}

extern "C" __global__ void pattern_check(const uint4* buffer, u64 count, const uint4* tile, u64 period, u64 shift,
                                         u64* mismatch) {
    const u64 at = thread_index();
    if (at < count) compare(buffer[at], tile[(at + shift) % period], at, mismatch);
}
