#include <cub/device/device_reduce.cuh>

__global__ void add_ten(int *values) { values[threadIdx.x] += 10; }

void launch_other(int *values) { add_ten<<<1, 32>>>(values); }

void ask_about_other() {
    cudaFuncAttributes attributes;
    cudaFuncGetAttributes(&attributes, add_ten);
}

void sum_with_cub(int *values) {
    size_t size = 2048;
    cub::DeviceReduce::Sum(values + 512, size, values, values + 64, 32);
}
