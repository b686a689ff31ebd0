// Brings a weight matrix to the card. The stored bytes cross the bus as they are; a kernel converts
// or quantises them, and checks that they are finite. Bricks are laid out on the host.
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

// For a grouped tensor that is not to stay so.
static bool upload_widened(Card *card, const DeviceMatrix *matrix, const Tensor *tensor, int first,
                           int count, Upload upload, Error *error) {
  float *values = static_cast<float *>(malloc(count * tensor->columns * sizeof(float)));
  if (!values) return FAIL_MEMORY(error);
  tensor_read_rows(tensor, first, count, values);
  Tensor plain = {tensor->name, DTYPE_F32, count, tensor->columns, values};
  upload.first_row += first * upload.row_step;
  bool ok = upload_rows(card, matrix, &plain, 0, count, upload, error) &&
            CUDA_OK(cudaStreamSynchronize(card->stream), error);
  free(values);
  return ok;
}

static bool upload_part(Card *card, const DeviceMatrix *matrix, const Tensor *tensor, Upload upload,
                        Error *error) {
  size_t size = tensor->group ? sizeof(float) : dtype_size(tensor->type);
  int most = (UPLOAD_BYTES - 16) / (tensor->columns * size + sizeof(float));
  auto send = tensor->group ? upload_widened : upload_rows;
  for (int first = 0; first < tensor->rows; first += most)
    if (!send(card, matrix, tensor, first, std::min<int>(most, tensor->rows - first), upload,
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

// `first` is the matrix's row at which this source starts.
static bool upload_parts(Card *card, const DeviceMatrix *matrix, const MatrixSource &source,
                         int first, Error *error) {
  for (int i = 0; i < source.count; first += source.gated ? 1 : source.parts[i]->rows, i++) {
    Upload upload = {nullptr, nullptr, DTYPE_NONE, first, source.gated ? 2 : 1};
    if (!upload_part(card, matrix, source.parts[i], upload, error)) return false;
  }
  return true;
}

static size_t strip_bytes(const DeviceMatrix &w) {
  return w.bricks.bytes ? size_t(w.stride / BRICK_INPUTS) * w.bricks.bytes
                        : BRICK_ROWS * w.stride * dtype_size(w.type);
}

static bool upload_bricks(Card *card, const DeviceMatrix *matrix, const MatrixSource &source,
                          int first, Error *error) {
  size_t each = strip_bytes(*matrix);
  int strips = ceil_div(matrix->rows, BRICK_ROWS),
      most = std::clamp<int>(2 * UPLOAD_BYTES / each, 1, strips);
  char *to = static_cast<char *>(matrix->data) + first / BRICK_ROWS * each;
  void *laid_out = malloc(most * each);
  bool ok = laid_out || FAIL_MEMORY(error);
  for (int strip = 0; ok && strip < strips; strip += most) {
    int count = std::min(most, strips - strip);
    ok = bricks_fill(&source, matrix->type, matrix->bricks, strip, count, laid_out, error) &&
         CUDA_OK(cudaMemcpyAsync(to + strip * each, laid_out, count * each, cudaMemcpyHostToDevice,
                                 card->stream),
                 error) &&
         CUDA_OK(cudaStreamSynchronize(card->stream), error);
  }
  free(laid_out);
  for (int i = 0; i < source.count; i++) tensor_evict(source.parts[i]);
  return ok;
}

// `one` is the source of the first expert, or of the whole matrix.
static bool describe(const Card *card, DeviceMatrix *matrix, const MatrixSource *source,
                     const MatrixSource &one, Error *error) {
  int64_t rows = 0;
  for (int i = 0; i < one.count; i++) rows += one.parts[i]->rows;
  if (rows > 1 << 21) return FAIL(error, "tensor %s has too many rows", one.parts[0]->name);
  bool by_rows = dtype_is_8bit(source->quantize) && !one.parts[0]->group;
  if (by_rows && source->quantize == DTYPE_FP8 && card->capability < 89)
    return FAIL(error,
                "FP8 needs an Ada or Hopper card or a later one, not %s; use `quantize=int8`",
                card->base.name);
  matrix->base = {int(one.gated ? rows / 2 : rows), int(one.parts[0]->columns), one.gated};
  matrix->base.experts = source->experts;
  matrix->type = by_rows ? source->quantize : card->base.type;
  matrix->bricks = bricks_choose(source, &matrix->type);
  matrix->rows = rows;
  matrix->stride = round_up(matrix->base.inputs, BRICK_INPUTS);
  matrix->base.weight_size = matrix_bytes(*matrix) / rows / matrix->base.inputs;
  return true;
}

static bool fill(Card *card, DeviceMatrix *matrix, const MatrixSource *source, Error *error) {
  int experts = std::max(source->experts, 1);
  MatrixSource one = {source->parts, source->count / experts, source->gated, source->quantize};
  if (!describe(card, matrix, source, one, error)) return false;
  size_t padded = round_up(matrix->rows, MATRIX_ROW_PADDING),
         bytes = experts * padded / BRICK_ROWS * strip_bytes(*matrix);
  bool scaled = dtype_is_8bit(matrix->type) && !matrix->bricks.bytes;
  matrix->data =
      card_allocate(&card->base, bytes + scaled * experts * padded * sizeof(float), error);
  if (!matrix->data) return false;
  if (scaled) matrix->scales = reinterpret_cast<float *>(static_cast<char *>(matrix->data) + bytes);
  auto upload = matrix->bricks.bytes ? upload_bricks : upload_parts;
  for (int e = 0; e < experts; e++, one.parts += one.count)
    if (!upload(card, matrix, one, e * padded, error)) return false;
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
