// A program that ignores every error. Its argument says what it does.
#include <cstdio>
#include <cstdlib>
#include <cstring>

void launch_other(int *values); // other.cu, which the tests build for several targets

__global__ void add_one(int *values) { values[threadIdx.x] += 1; }
__global__ void stray(int *values) { values[1LL << 40] = 1; }

int main(int count, char **words) {
    const char *what = count > 1 ? words[1] : "";
    int *values, first = 0;
    cudaMalloc(&values, 128);
    cudaMemset(values, 0, 128);
    if (strstr(what, "own"))
        add_one<<<1, 32>>>(values);
    if (strstr(what, "other"))
        launch_other(values);
    if (strstr(what, "huge"))
        add_one<<<1, 4096>>>(values);
    if (strstr(what, "stray"))
        stray<<<1, 1>>>(values);
    cudaMemcpy(&first, values, 4, cudaMemcpyDeviceToHost);
    printf("done: %d %s\n", first, getenv("TOKEN") ? getenv("TOKEN") : "");
    return 0;
}
