__global__ void add_ten(int *values) { values[threadIdx.x] += 10; }

void launch_other(int *values) { add_ten<<<1, 32>>>(values); }
