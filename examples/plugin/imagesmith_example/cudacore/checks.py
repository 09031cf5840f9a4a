"""These run inside the image, on the GPU, with PTX JIT off."""

from imagesmith.suite import Checks, reference

checks = Checks()

SQUARE = 'extern "C" __global__ void square(int* x) { x[threadIdx.x] *= x[threadIdx.x]; }'


@checks.define()
def square(t):
    values = reference.ints(1024, -99, 99)
    data = t.put(values, dtype="int32")
    t.launch(SQUARE, "square", len(values), data)
    t.expect(data, [value * value for value in values], "squares")
