// Attention. Tensor-core kernels serve 16-bit heads of size 32, 64 and 128; general ones the rest.
#pragma once

#include "kernels/cuda/bytes.h"

// attend_packed.cu
void launch_attend(Launcher &, const AttendOp &, Extent);

// attend_cache.cu. A long context is split across blocks, whose results meet in `scratch`.
size_t attend_cache_scratch_bytes(const Card &, const AttendCacheOp &);
void launch_attend_cache(Launcher &, const AttendCacheOp &, Extent, float *scratch);

// attend_rows.cu. It writes the output in FP8 too, unless those rows are NULL.
bool suits_attend_rows(const Card &, const AttendCacheOp &, Extent);
void launch_attend_rows(Launcher &, const AttendCacheOp &, Extent, const ByteRows &);

// attend_general.cu
void launch_rotate(Launcher &, const AttendOp &, Extent);
void launch_attend_general(Launcher &, const AttendOp &, Extent, Work);
void launch_attend_cache_general(Launcher &, const AttendCacheOp &, Extent, Work);

static inline bool suits_tensor_cores(const Heads &heads, std::initializer_list<Rows> buffers) {
  bool sized = heads.size == 32 || heads.size == 64 || heads.size == 128;
  return sized && buffers.begin()->type != DTYPE_F32 && in_packs(8, heads.size, buffers);
}

// For the floor: beams share most ancestors, and a sequence is on average half its longest.
static inline Work attend_cache_work(const AttendCacheOp &op, Extent extent) {
  double columns = double(op.heads.size) * extent.longest * (op.k.data ? 0.5 : 1);
  return {"attend", 2 * columns * op.heads.kv_count * extent.sequences * dtype_size(op.q.type),
          4 * columns * op.heads.count * extent.rows};
}

DEVICE float relative_bias(const Heads &heads, int head, int offset) {
  int reach = heads.bias_reach;
  return heads.bias[head * (2 * reach + 1) + reach + max(-reach, min(offset, reach))];
}

// align.cu
void launch_align(Launcher &, const AlignOp &, Extent);
