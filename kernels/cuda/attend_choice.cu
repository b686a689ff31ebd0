// Chooses the kernels for an attention op. With `reproducible` the choice rests on the op alone,
// and is the same for a chain of drafts as for a plain step.
#include "kernels/cuda/attention.h"

bool heads_are_packs(const AttendOp &op) {
  const Heads &heads = op.heads;
  int of_cell = op.past.keys.type == DTYPE_FP8 ? 16 : 8;
  auto aligned = [](const float *values) { return uintptr_t(values) % 16 == 0; };
  return op.q.type != DTYPE_F32 && heads.size <= 256 &&
         in_packs(8, heads.size, {op.q, op.k, op.v, op.out}) &&
         in_packs(of_cell, heads.size, {op.past.keys, op.past.values}) &&
         !(heads.rotation && heads.rotary_size % 16) && aligned(heads.rotation) &&
         aligned(heads.query_norm.scale) && aligned(heads.key_norm.scale);
}

static bool scores_plainly(const AttendOp &op) {
  const Heads &heads = op.heads;
  return heads_are_packs(op) && (heads.size == 32 || heads.size == 64 || heads.size == 128) &&
         !heads.window && !heads.cap;
}

bool attention_is_plain(const AttendOp &op) {
  return scores_plainly(op) && !op.heads.rotation && op.heads.key_norm.kind == NORM_NONE &&
         op.past.keys.type != DTYPE_FP8 && !op.past.page_map;
}

enum class Kernel { GENERAL, PACKED, PROMPT, WIDE, CACHE, ROWS, PIECES };

// Up to so many keys, the blocks of the wide kernel would spend their time starting and ending.
enum { FEW_PROMPT_KEYS = 64, FEW_ENCODER_KEYS = 256 };
// Past so many, a long list must be cut, or it would hold up the step.
enum { MANY_CACHED_KEYS = 512 };

static Kernel choose_packed(const Card &card, const AttendOp &op, Extent extent) {
  bool cached = op.past.keys.data, fixed = card.base.reproducible;
  if (!heads_are_packs(op)) return Kernel::GENERAL;
  bool plain = scores_plainly(op) && !cached;
  if (op.heads.bias) return plain ? Kernel::PACKED : cached ? Kernel::PROMPT : Kernel::GENERAL;
  if (plain) {
    bool many = fixed ? op.many_keys : extent.longest > FEW_ENCODER_KEYS;
    return card.hopper && op.heads.size > 32 && many ? Kernel::WIDE : Kernel::PACKED;
  }
  return card.hopper && (fixed || extent.longest > FEW_PROMPT_KEYS) ? Kernel::WIDE : Kernel::PROMPT;
}

static Kernel choose_for_step(const Card &card, const AttendOp &op, Extent extent) {
  bool pieces_can =
      heads_are_packs(op) && !op.heads.bias && !(op.chained && op.map.beams > LONGEST_CHAIN);
  bool pieces_pay =
      card.base.reproducible ? op.few_rows : op.chained || extent.longest > MANY_CACHED_KEYS;
  if (!attention_is_plain(op) || (pieces_can && pieces_pay))
    return pieces_can ? Kernel::PIECES : Kernel::GENERAL;
  bool rows = op.k.data && op.heads.count == op.heads.kv_count && has_rows_enough(card, op, extent);
  return rows ? Kernel::ROWS : Kernel::CACHE;
}

static Kernel choose(const Card &card, const AttendOp &op, Extent extent) {
  return (op.map.slots ? choose_for_step : choose_packed)(card, op, extent);
}

size_t attention_scratch_bytes(const Card &card, const AttendOp &op, Extent capacity) {
  if (choose(card, op, capacity) != Kernel::PIECES) return 0;
  return piece_scratch_bytes(card, op, capacity.rows);
}

bool attention_writes_fp8(const Card &card, const AttendOp &op, Extent extent) {
  return choose(card, op, extent) == Kernel::ROWS;
}

// For the floor: the sequences are taken to be alike, and to have no past.
static Work packed_work(const AttendOp &op, Extent extent) {
  const Heads &heads = op.heads;
  double width = double(extent.rows) * heads.size;
  return {"attend", 2 * width * (heads.count + heads.kv_count) * dtype_size(op.q.type),
          (op.causal ? 2 : 4) * width * heads.count * extent.rows / extent.sequences};
}

void launch_attention(Launcher &launcher, const AttendOp &op, Extent extent, PieceScratch *scratch,
                      const ByteRows &bytes) {
  Kernel kernel = choose(*launcher.card, op, extent);
  Work work = op.map.slots ? attend_step_work(op, extent) : packed_work(op, extent);
  // The plain kernels of a step enter a row's own key, but read all others ahead of their wait.
  bool plain_step = kernel == Kernel::CACHE || kernel == Kernel::ROWS;
  if (attention_enters_rows(&op) && kernel != Kernel::PIECES && (!plain_step || op.chained)) {
    launch_enter(launcher, op, extent);
    launcher.fenced = plain_step;
  }
  if (!op.out.data) return;
  switch (kernel) {
  case Kernel::GENERAL: return launch_attend_general(launcher, op, extent, work);
  case Kernel::PACKED: return launch_attend_packed(launcher, op, extent, work);
  case Kernel::PROMPT: return launch_attend_prompt(launcher, op, extent, work);
  case Kernel::WIDE: return launch_attend_wide(launcher, op, extent, work);
  case Kernel::CACHE: return launch_attend_cache(launcher, op, extent);
  case Kernel::ROWS: return launch_attend_rows(launcher, op, extent, bytes);
  case Kernel::PIECES: return launch_attend_pieces(launcher, op, extent, scratch);
  }
}
