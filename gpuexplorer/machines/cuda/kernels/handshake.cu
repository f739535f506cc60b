// Two running kernels pass a token to and fro. Each writes a payload and then a flag into the other's memory, and
// spins on its own. A mailbox is: flag, payload, and then its owner's results (rounds done, ns, stale payloads).

extern "C" __global__ void handshake(volatile u64* mine, volatile u64* theirs, u64 rounds, u64 leads, u64 timeout_ns) {
    const u64 launched_ns = now_ns();
    u64 started_ns = launched_ns, stale = 0, round = 1;
    const auto send = [&] {
        theirs[1] = ~round;
        __threadfence_system();
        theirs[0] = round;
    };
    for (; round <= rounds + 1; ++round) {
        if (leads) send();
        while (mine[0] != round && now_ns() - launched_ns < timeout_ns) {}
        if (mine[0] != round) break;
        __threadfence_system();
        stale += mine[1] != ~round;
        if (!leads) send();
        if (round == 1) started_ns = now_ns();  // the first round only waits for the other launch
    }
    mine[2] = round - 1;
    mine[3] = now_ns() - started_ns;
    mine[4] = stale;
}
