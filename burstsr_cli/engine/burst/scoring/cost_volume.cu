// PWC-Net's cost volume with its leaky ReLU. Inputs are (B, C, H, W), the output is (B, 81, H, W).
// A thread makes the nine costs of one pixel and one dy, so neighbouring threads read neighbouring values.
extern "C" __global__ void cost_volume(
    const float* __restrict__ first, const float* __restrict__ second, float* __restrict__ cost,
    int batch, int channels, int height, int width, float slope)
{
    const int REACH = 4, SIDE = 2 * REACH + 1;
    const long long plane = (long long)height * width;
    const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (thread >= plane * SIDE * batch) return;
    const int pixel = thread % plane, x = pixel % width;
    const int row = thread / plane % SIDE, y = pixel / width + row - REACH;
    const long long image = thread / plane / SIDE;

    float sums[SIDE] = {};
    for (int channel = 0; y >= 0 && y < height && channel < channels; ++channel) {
        const long long start = (image * channels + channel) * plane;
        const float value = first[start + pixel];
#pragma unroll
        for (int column = 0; column < SIDE; ++column) {
            const int u = x + column - REACH;
            if (u >= 0 && u < width) sums[column] += value * second[start + y * width + u];
        }
    }
#pragma unroll
    for (int column = 0; column < SIDE; ++column) {
        const float mean = sums[column] / channels;
        cost[((image * SIDE + row) * SIDE + column) * plane + pixel] = mean > 0 ? mean : slope * mean;
    }
}
