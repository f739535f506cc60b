// Holds a stream until the host sets flags[0]. Giving up sets flags[1], which spoils the sample.

extern "C" __global__ void gate(volatile unsigned* flags, u64 timeout_ns) {
    const u64 started_ns = now_ns();
    while (!flags[0]) {
        if (now_ns() - started_ns > timeout_ns) {
            flags[1] = 1;
            return;
        }
    }
}
