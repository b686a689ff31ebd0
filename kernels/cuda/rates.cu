// The two ceilings that a floor is computed from: a large copy, and a large matrix product.
#include <algorithm>

#include "kernels/cuda/blas.h"
#include "kernels/cuda/device.cuh"

enum { SIDE = 8192, TRIES = 5 };

// Products of zeros draw less power and run faster than real ones.
static __global__ void noise_kernel(void *data, DType type) {
  unsigned index = blockIdx.x * blockDim.x + threadIdx.x, hash = index * 2654435761u;
  hash = (hash ^ hash >> 15) * 0x846ca68bu;
  store_any(data, type, index, hash * 0x1p-32f - 0.5f);
}

template <class Task>
static bool best_seconds(Card *card, Task task, double *seconds, Error *error) {
  cudaEvent_t start = nullptr, stop = nullptr;
  bool ok = CUDA_OK(cudaEventCreate(&start), error) && CUDA_OK(cudaEventCreate(&stop), error);
  *seconds = INFINITY;
  for (int i = 0; ok && i < TRIES; i++) {
    float milliseconds = 0;
    // The first of the two keeps the card busy while the host launches the timed one.
    ok = task() && CUDA_OK(cudaEventRecord(start, card->stream), error) && task() &&
         CUDA_OK(cudaEventRecord(stop, card->stream), error) &&
         CUDA_OK(cudaEventSynchronize(stop), error) &&
         CUDA_OK(cudaEventElapsedTime(&milliseconds, start, stop), error);
    *seconds = std::min(*seconds, milliseconds * 1e-3);
  }
  if (start) cudaEventDestroy(start);
  if (stop) cudaEventDestroy(stop);
  return ok;
}

bool card_measure_rates(Backend *backend, Rates *rates, Error *error) {
  Card *card = card_of(backend);
  DType type = backend->type;
  size_t bytes = size_t(SIDE) * SIDE * dtype_size(type) * 2;
  char *memory = nullptr;  // not charged, since it is no part of any run
  if (!card_flush(card, error) || !blas_reserve(card, error) ||
      !CUDA_OK(cudaMalloc(&memory, 2 * bytes), error))
    return false;
  noise_kernel<<<2 * SIDE * SIDE / 256, 256, 0, card->stream>>>(memory, type);
  BlasProduct product = {{memory, SIDE, type},
                         {memory + size_t(SIDE) * SIDE * dtype_size(type), SIDE, type},
                         {memory + bytes, SIDE, type},
                         SIDE,
                         SIDE,
                         SIDE,
                         1,
                         nullptr,
                         false};
  auto copy = [&] {
    return CUDA_OK(
        cudaMemcpyAsync(memory + bytes, memory, bytes, cudaMemcpyDeviceToDevice, card->stream),
        error);
  };
  double copy_seconds, product_seconds;
  bool ok = CUDA_OK(cudaGetLastError(), error) && best_seconds(card, copy, &copy_seconds, error) &&
            best_seconds(
                card, [&] { return blas_multiply(card, product, error); }, &product_seconds, error);
  cudaFree(memory);
  if (ok) *rates = {2 * bytes / copy_seconds, 2.0 * SIDE * SIDE * SIDE / product_seconds};
  return ok;
}
