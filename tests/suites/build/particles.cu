#include <cuda_safe.cuh>

// It has padding, and a field whose name is a keyword in Rust.
struct Step {
    double time;
    int type;
};

namespace physics {
struct Particle {
    float position[3];
    float mass;
    Step last;
};
}  // namespace physics

__global__ void advance(cuda_safe::Span<physics::Particle> all, Step step) {
    physics::Particle& particle = all[cuda_safe::thread_index()];
    particle.position[2] += particle.mass * step.time;
    particle.last = step;
}
