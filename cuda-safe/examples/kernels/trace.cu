struct Matrix {
    float* data;
    unsigned side;
};

// Adds up the diagonal of a square matrix, in one thread.
extern "C" __global__ void trace(float* sum, Matrix matrix) {
    *sum = 0;
    for (unsigned i = 0; i < matrix.side; i++) *sum += matrix.data[i * matrix.side + i];
}
