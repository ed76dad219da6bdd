// Compiled for several architectures, it makes a fatbin of the size of PyTorch's larger ones.
__device__ char table[8 << 20] = {1};
__global__ void look_up(int *at) { *at = table[*at]; }
