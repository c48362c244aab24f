// Decides whether the body of a graph's loop or branch runs.

// The driver supplies it when it loads the module.
extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

// One thread runs this before the first round, and in a loop after each round too.
extern "C" __global__ void decide(unsigned long long handle, const unsigned* flag, unsigned* rounds, unsigned most,
                                  unsigned is_first) {
    unsigned done = is_first ? 0 : *rounds + 1;
    *rounds = done;
    cudaGraphSetConditional(handle, *flag != 0 && done < most);
}
