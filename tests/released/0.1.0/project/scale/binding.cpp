#include <ATen/cuda/CUDAContext.h>
#include <torch/extension.h>

cudaError_t launch(const float* in, float* out, float factor, long count, cudaStream_t stream);

torch::Tensor scale(const torch::Tensor& input, double factor) {
    TORCH_CHECK(input.is_cuda(), "scale takes a tensor on the GPU");
    auto in = input.contiguous();
    auto out = torch::empty_like(in);
    auto stream = at::cuda::getCurrentCUDAStream();
    C10_CUDA_CHECK(launch(in.data_ptr<float>(), out.data_ptr<float>(), factor, in.numel(), stream));
    return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("scale", &scale); }
