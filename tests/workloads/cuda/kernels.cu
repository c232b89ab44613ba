// Kernels to compile into cubins and fatbins. They are never run.
namespace demo {

template <int Taps> __global__ void filter(const float *in, float *out, int count)
{
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0;
#pragma unroll
    for (int tap = 0; tap < Taps; tap++) sum = sum * 0.5f + in[(index + tap * tap) % count];
    out[index] = sum;
}

template __global__ void filter<16>(const float *, float *, int);
template __global__ void filter<256>(const float *, float *, int);

__global__ void scale(float *values, float factor) { values[threadIdx.x] *= factor; }

} // namespace demo
