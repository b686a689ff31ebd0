// Describes matrices to Hopper's tensor copies, which deliver rows of 128 bytes in the swizzle that
// warpgroup products read, and zeros beyond the matrix.
#include "kernels/cuda/tensor_map.h"

static CUtensorMap encode(Launcher &launcher, Rows matrix, int rank, const cuuint64_t *sizes,
                          const cuuint64_t *pitches, const cuuint32_t *box) {
  CUtensorMap map = {};
  if (!launcher.ok) return map;
  const cuuint32_t steps[] = {1, 1, 1, 1, 1};
  auto call = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(launcher.card->encode_tensor_map);
  CUresult status = call(
      &map,
      dtype_is_8bit(matrix.type) ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16,
      rank, matrix.data, sizes, pitches, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
      CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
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

// Row 8j + 2t + e of a group is fetched from row run * t + 2j + e.
CUtensorMap map_dealt_rows(Launcher &launcher, const DeviceMatrix &matrix, unsigned run,
                           int box_rows) {
  unsigned size = dtype_size(matrix.type), group = 4 * run;
  cuuint64_t pitch = cuuint64_t(matrix.stride) * size,
             sizes[] = {cuuint64_t(matrix.stride), 2, 4, run / 2,
                        round_up(matrix.rows, MATRIX_ROW_PADDING) / group},
             pitches[] = {pitch, run * pitch, 2 * pitch, group * pitch};
  cuuint32_t box[] = {BOX_BYTES / size, 2, 4, run / 2, box_rows / group};
  return encode(launcher, {matrix.data, matrix.stride, matrix.type}, 5, sizes, pitches, box);
}
