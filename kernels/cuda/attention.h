// Attention. attend_choice.cu says which kernel takes an op.
#pragma once

#include "kernels/cuda/bytes.h"

// The memory of attend_pieces.cu, and the op whose pieces are listed in it at this point of a run.
struct PieceScratch {
  char *data;
  int most_rows;  // that it was sized for
  const AttendOp *listed;
};

// attend_choice.cu
size_t attention_scratch_bytes(const Card &, const AttendOp &, Extent capacity);
// Whether it can also write its output in FP8, which it then does unless those rows are NULL.
bool attention_writes_fp8(const Card &, const AttendOp &, Extent);
void launch_attention(Launcher &, const AttendOp &, Extent, PieceScratch *, const ByteRows &);

// attend_enter.cu: norms, rotates and stores the new rows.
void launch_enter(Launcher &, const AttendOp &, Extent);

// Packed: attend_packed.cu, attend_prompt.cu and attend_wide.cu.
void launch_attend_packed(Launcher &, const AttendOp &, Extent, Work);
void launch_attend_prompt(Launcher &, const AttendOp &, Extent, Work);
void launch_attend_wide(Launcher &, const AttendOp &, Extent, Work);

// A step: attend_cache.cu, attend_rows.cu and attend_pieces.cu.
void launch_attend_cache(Launcher &, const AttendOp &, Extent);
bool has_rows_enough(const Card &, const AttendOp &, Extent);
void launch_attend_rows(Launcher &, const AttendOp &, Extent, const ByteRows &);
size_t piece_scratch_bytes(const Card &, const AttendOp &, int rows);
void launch_attend_pieces(Launcher &, const AttendOp &, Extent, PieceScratch *);

// attend_general.cu
void launch_attend_general(Launcher &, const AttendOp &, Extent, Work);

enum { LONGEST_CHAIN = 16 };  // that attend_pieces.cu takes

// Whether a head is whole 16-byte pieces, in every buffer and in the rotation.
bool heads_are_packs(const AttendOp &);
// That, a size of 32, 64 or 128, and nothing but a bias: the attention of translation models.
bool attention_is_plain(const AttendOp &);

// For the floor: beams share most ancestors, and a sequence is on average half its longest.
static inline Work attend_step_work(const AttendOp &op, Extent extent) {
  double keys = extent.longest * (op.k.data ? 0.5 : 1), window = op.heads.window;
  double columns = op.heads.size * (window && window < keys ? window : keys);
  return {"attend",
          2 * columns * op.heads.kv_count * extent.sequences * dtype_size(op.past.keys.type),
          4 * columns * op.heads.count * extent.rows};
}

DEVICE float relative_bias(const Heads &heads, int head, int offset) {
  int reach = heads.bias_reach;
  return heads.bias[head * (2 * reach + 1) + reach + max(-reach, min(offset, reach))];
}

// align.cu
void launch_align(Launcher &, const AlignOp &, Extent);
