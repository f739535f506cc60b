// What collectives move. Rank r's element i is a(i) + r * b(i): small whole floats, so a sum is exact in any order.
// A sum over `senders` ranks whose numbers add up to `rank_sum` is then senders * a(i) + rank_sum * b(i), and never 0.

__device__ inline uint4 terms_at(u64 vector_index, u64 senders, u64 rank_sum) {
    unsigned words[4];
#pragma unroll
    for (int word = 0; word < 4; ++word) {
        const unsigned hash = (4 * vector_index + word) * 0x9E3779B97F4A7C15ull >> 52;
        words[word] = __float_as_uint(float(unsigned(senders) * (hash / 4 + 1) + unsigned(rank_sum) * (hash % 4 + 1)));
    }
    return make_uint4(words[0], words[1], words[2], words[3]);
}

extern "C" __global__ void terms_fill(uint4* buffer, u64 count, u64 first, u64 senders, u64 rank_sum) {
    const u64 at = thread_index();
    if (at < count) buffer[at] = terms_at(first + at, senders, rank_sum);
}

// `offset` is where this part starts in the whole buffer, in vectors.
extern "C" __global__ void terms_check(const uint4* buffer, u64 count, u64 first, u64 senders, u64 rank_sum, u64 offset,
                                       u64* mismatch) {
    const u64 at = thread_index();
    if (at < count) compare(buffer[at], terms_at(first + at, senders, rank_sum), offset + at, mismatch);
}
