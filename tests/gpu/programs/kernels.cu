// A program that ignores every error. It takes a step for each word in its argument, in this order.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <unistd.h>

// other.cu, which the tests build for several targets
void launch_other(int *values);
void ask_about_other();
void sum_with_cub(int *values);

__global__ void add_one(int *values) { values[threadIdx.x] += 1; }
__global__ void stray(int *values) { values[1LL << 40] = 1; }

__global__ void spin(long long nanoseconds) {
    long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
}

// Times a kernel with blocks of several sizes. Only a tuner looks at the launch's error.
static void time_block_sizes(int *values, bool is_tuner) {
    cudaEvent_t start, stop;
    cudaEventCreate(&start);
    cudaEventCreate(&stop);
    for (volatile int threads = 4096; threads >= 16; threads = threads / 16) {
        float milliseconds;
        cudaEventRecord(start);
        add_one<<<1, threads>>>(values);
        if (is_tuner && cudaGetLastError())
            continue;
        cudaEventRecord(stop);
        cudaEventSynchronize(stop);
        cudaEventElapsedTime(&milliseconds, start, stop);
    }
}

static void compute_on_cpu(int seconds) {
    auto end = std::chrono::steady_clock::now() + std::chrono::seconds(seconds);
    while (std::chrono::steady_clock::now() < end)
        continue;
}

int main(int count, char **words) {
    const char *what = count > 1 ? words[1] : "";
    int *values, first = 0;
    cudaMalloc(&values, 4096);
    cudaMemset(values, 0, 4096);
    if (strstr(what, "own"))
        add_one<<<1, 32>>>(values);
    if (strstr(what, "ask"))
        ask_about_other();
    if (strstr(what, "cub"))
        sum_with_cub(values);
    if (strstr(what, "other"))
        launch_other(values);
    if (strstr(what, "huge"))
        add_one<<<1, 4096>>>(values);
    if (strstr(what, "tune") || strstr(what, "time"))
        time_block_sizes(values, strstr(what, "tune"));
    if (strstr(what, "busy")) { // 1 s of kernels, and 1 GB
        void *block;
        cudaMalloc(&block, 1000000000);
        for (int i = 0; i < 5000; i++)
            spin<<<1, 1>>>(200000);
    }
    if (strstr(what, "cpu"))
        compute_on_cpu(6);
    if (strstr(what, "stray")) {
        spin<<<1, 1>>>(200000000);
        stray<<<1, 1>>>(values);
    }
    if (strstr(what, "reset"))
        cudaDeviceReset();
    if (strstr(what, "leave"))
        return 0;
    if (strstr(what, "flee"))
        _exit(0);
    cudaMemcpy(&first, values, 4, cudaMemcpyDeviceToHost);
    printf("done: %d %s\n", first, getenv("TOKEN") ? getenv("TOKEN") : "");
    return 0;
}
