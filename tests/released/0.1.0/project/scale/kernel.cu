#include <cuda_runtime.h>

__global__ void multiply(const float* in, float* out, float factor, long count) {
    long index = blockIdx.x * (long)blockDim.x + threadIdx.x;
    if (index < count) out[index] = in[index] * factor;
}

cudaError_t launch(const float* in, float* out, float factor, long count, cudaStream_t stream) {
    multiply<<<(count + 255) / 256, 256, 0, stream>>>(in, out, factor, count);
    return cudaGetLastError();
}
