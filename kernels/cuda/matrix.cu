// Brings a weight matrix to the card. The stored bytes cross the bus as they are; a kernel converts
// or quantises them, and checks that they are finite.
#include <stdlib.h>

#include <algorithm>

#include "kernels/cuda/card.h"
#include "kernels/cuda/device.cuh"

enum { NOT_FINITE_WEIGHT = 1, OVERFLOWING_WEIGHT };

struct Upload {
  const void *data;
  const float *scales;
  DType type;
  int first_row, row_step;  // in the matrix
};

static __global__ void convert_kernel(Upload from, DeviceMatrix to, int *fault) {
  int columns = to.base.inputs;
  int64_t source = int64_t(blockIdx.x) * columns, row = from.first_row + blockIdx.x * from.row_step;
  float scale = from.scales ? from.scales[blockIdx.x] : 1, largest = 0;
  for (int i = threadIdx.x; i < columns; i += blockDim.x) {
    float value = load_any(from.data, from.type, source + i) * scale;
    largest = isfinite(value) ? fmaxf(largest, fabsf(value)) : INFINITY;
  }
  largest = block_max(largest);
  if (threadIdx.x == 0 && (isinf(largest) || (to.type == DTYPE_F16 && largest > 65504)))
    *fault = isinf(largest) ? NOT_FINITE_WEIGHT : OVERFLOWING_WEIGHT;
  float new_scale = 1;
  if (to.scales) {
    new_scale =
        from.type == to.type ? scale : fmaxf(largest / (to.type == DTYPE_I8 ? 127 : 448), 1e-30f);
    if (threadIdx.x == 0) to.scales[row] = new_scale;
  }
  for (int i = threadIdx.x; i < columns; i += blockDim.x) {
    float value = load_any(from.data, from.type, source + i);
    if (from.type != to.type) value = value * scale * (1 / new_scale);
    store_any(to.data, to.type, row * to.stride + i, value);
  }
}

static bool upload_rows(Card *card, const DeviceMatrix *matrix, const Tensor *tensor, int first,
                        int count, Upload upload, Error *error) {
  size_t row_bytes = tensor->columns * dtype_size(tensor->type);
  float *scales = static_cast<float *>(card->upload);
  upload.data = scales + round_up(count, 4);
  upload.scales = tensor->scales ? scales : nullptr;
  upload.type = tensor->type;
  upload.first_row += first * upload.row_step;
  const char *data = static_cast<const char *>(tensor->data) + first * row_bytes;
  if (!CUDA_OK(cudaMemcpyAsync(const_cast<void *>(upload.data), data, count * row_bytes,
                               cudaMemcpyHostToDevice, card->stream),
               error))
    return false;
  if (tensor->scales &&
      !CUDA_OK(
          cudaMemcpyAsync(scales, static_cast<const char *>(tensor->scales) + first * sizeof(float),
                          count * sizeof(float), cudaMemcpyHostToDevice, card->stream),
          error))
    return false;
  convert_kernel<<<count, 256, 0, card->stream>>>(upload, *matrix, card->weight_fault);
  return CUDA_OK(cudaGetLastError(), error);
}

static bool upload_part(Card *card, const DeviceMatrix *matrix, const Tensor *tensor, Upload upload,
                        Error *error) {
  int most = (UPLOAD_BYTES - 16) / (tensor->columns * dtype_size(tensor->type) + sizeof(float));
  for (int first = 0; first < tensor->rows; first += most)
    if (!upload_rows(card, matrix, tensor, first, std::min<int>(most, tensor->rows - first), upload,
                     error))
      return false;
  if (!CUDA_OK(cudaStreamSynchronize(card->stream), error)) return false;
  tensor_evict(tensor);
  int fault = *card->weight_fault;
  *card->weight_fault = 0;
  if (fault == OVERFLOWING_WEIGHT)
    return FAIL(error, "tensor %s holds a value too large for fp16; use `dtype=bf16`",
                tensor->name);
  return !fault || FAIL(error, "tensor %s holds a value that is not finite", tensor->name);
}

static bool fill(Card *card, DeviceMatrix *matrix, const MatrixSource *source, Error *error) {
  int64_t rows = 0;
  for (int i = 0; i < source->count; i++) rows += source->parts[i]->rows;
  if (rows > 1 << 21) return FAIL(error, "tensor %s has too many rows", source->parts[0]->name);
  if (source->quantize == DTYPE_FP8 && card->capability < 89)
    return FAIL(error,
                "FP8 needs an Ada or Hopper card or a later one, not %s; use `quantize=int8`",
                card->base.name);
  matrix->base = {int(source->gated ? rows / 2 : rows), int(source->parts[0]->columns),
                  source->gated};
  matrix->type = source->quantize != DTYPE_NONE ? source->quantize : card->base.type;
  matrix->base.weight_size = int(dtype_size(matrix->type));
  matrix->rows = rows;
  matrix->stride = round_up(matrix->base.inputs, 64);
  size_t padded = round_up(rows, MATRIX_ROW_PADDING),
         bytes = padded * matrix->stride * dtype_size(matrix->type);
  bool scaled = dtype_is_8bit(matrix->type);
  matrix->data = card_allocate(&card->base, bytes + scaled * padded * sizeof(float), error);
  if (!matrix->data) return false;
  if (scaled) matrix->scales = reinterpret_cast<float *>(static_cast<char *>(matrix->data) + bytes);
  for (int i = 0, first = 0; i < source->count; first += source->parts[i++]->rows) {
    Upload upload = {nullptr, nullptr, DTYPE_NONE, source->gated ? i : first,
                     source->gated ? 2 : 1};
    if (!upload_part(card, matrix, source->parts[i], upload, error)) return false;
  }
  return true;
}

Matrix *card_pack(Backend *backend, const MatrixSource *source, Error *error) {
  auto *matrix = static_cast<DeviceMatrix *>(calloc(1, sizeof(DeviceMatrix)));
  if (!matrix) {
    (void)FAIL_MEMORY(error);
    return nullptr;
  }
  if (fill(card_of(backend), matrix, source, error)) return &matrix->base;
  card_release_matrix(backend, &matrix->base);
  return nullptr;
}

void card_release_matrix(Backend *backend, Matrix *matrix) {
  if (!matrix) return;
  card_release(backend, device_matrix(matrix).data);
  free(matrix);
}
