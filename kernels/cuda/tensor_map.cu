// Describes matrices to Hopper's tensor copies, which deliver rows of 128 bytes in the swizzle that
// warpgroup products read, and zeros beyond the matrix.
#include "kernels/cuda/tensor_map.h"

static CUtensorMap encode(Launcher &launcher, Rows matrix, int rank, const cuuint64_t *sizes,
                          const cuuint64_t *pitches, const cuuint32_t *box) {
  CUtensorMap map = {};
  if (!launcher.ok) return map;
  const cuuint32_t steps[] = {1, 1, 1, 1, 1};
  CUtensorMapDataType type = matrix.type == DTYPE_F32     ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                             : dtype_is_8bit(matrix.type) ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                                          : CU_TENSOR_MAP_DATA_TYPE_UINT16;
  CUtensorMapSwizzle swizzle = box[0] * dtype_size(matrix.type) == BOX_BYTES
                                   ? CU_TENSOR_MAP_SWIZZLE_128B
                                   : CU_TENSOR_MAP_SWIZZLE_64B;
  auto call = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(launcher.card->encode_tensor_map);
  CUresult status =
      call(&map, type, rank, matrix.data, sizes, pitches, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
           swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  launcher.ok = status == CUDA_SUCCESS ||
                FAIL(launcher.error, "%s: CUDA has no tensor map for this matrix (error %d)",
                     launcher.label, status);
  return map;
}

CUtensorMap map_rows(Launcher &launcher, Rows matrix, int rows, int columns, int box_rows) {
  unsigned size = dtype_size(matrix.type);
  cuuint64_t sizes[] = {cuuint64_t(columns), cuuint64_t(rows)}, pitch = matrix.stride * size;
  cuuint32_t box[] = {BOX_BYTES / size, cuuint32_t(box_rows)};
  return encode(launcher, matrix, 2, sizes, &pitch, box);
}

CUtensorMap map_heads(Launcher &launcher, Rows cells, const Heads &heads, int box_rows) {
  unsigned size = dtype_size(cells.type);
  cuuint64_t sizes[] = {cuuint64_t(heads.size), cuuint64_t(heads.kv_count), INT32_MAX},
             pitches[] = {cuuint64_t(heads.size) * size, cuuint64_t(cells.stride) * size};
  cuuint32_t box[] = {BOX_BYTES / size, 1, cuuint32_t(box_rows)};
  return encode(launcher, cells, 3, sizes, pitches, box);
}

// Row 8h + 2j + e of a box is fetched from row 4j + 2h + e.
CUtensorMap map_weight_boxes(Launcher &launcher, const DeviceMatrix &matrix) {
  cuuint64_t pitch = cuuint64_t(matrix.stride) * dtype_size(matrix.type),
             sizes[] = {cuuint64_t(matrix.stride), 2, 4, 2, cuuint64_t(matrix.rows / BOX_FEATURES)},
             pitches[] = {pitch, 4 * pitch, 2 * pitch, BOX_FEATURES * pitch};
  cuuint32_t box[] = {BOX_INPUTS, 2, 4, 2, 1};
  return encode(launcher, {matrix.data, matrix.stride, matrix.type}, 5, sizes, pitches, box);
}

// Row 8j + 2t + e of a group is fetched from row 8t + 2j + e.
CUtensorMap map_dealt_rows(Launcher &launcher, const DeviceMatrix &matrix, int box_rows) {
  unsigned size = dtype_size(matrix.type),
           groups = round_up(matrix.rows, MATRIX_ROW_PADDING) / DEALT_ROWS;
  cuuint64_t pitch = cuuint64_t(matrix.stride) * size,
             sizes[] = {cuuint64_t(matrix.stride), 2, 4, 4, groups},
             pitches[] = {pitch, 8 * pitch, 2 * pitch, DEALT_ROWS * pitch};
  cuuint32_t box[] = {BOX_BYTES / size, 2, 4, 4, cuuint32_t(box_rows / DEALT_ROWS)};
  return encode(launcher, {matrix.data, matrix.stride, matrix.type}, 5, sizes, pitches, box);
}
