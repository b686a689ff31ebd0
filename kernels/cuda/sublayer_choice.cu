// Finds the sub-layers of a program that one kernel can run, and says at which extents it should.
#include <algorithm>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/sublayer.h"

// A feed-forward warp has 32 features, and a block has a warp for each row that it attends for.
enum { WARP_FEATURES = 32, ROWS_OF_RANK = 4 };

static bool same_rows(const Rows &a, const Rows &b) {
  return a.data == b.data && a.stride == b.stride && a.type == b.type;
}

// One set of moments must serve both norms.
static bool products_fit(const Card &card, const LinearOp &first, const LinearOp &second) {
  const DeviceMatrix &in = device_matrix(first.weight), &out = device_matrix(second.weight);
  const Norm &norm = first.norm, &kept = second.residual_norm;
  int width = in.base.inputs;
  return first.transient && !first.residual && second.residual && second.scale == 1 &&
         same_rows(first.in, second.out) && first.out.type == card.base.type &&
         linear_is_fusable(card, first) && linear_is_fusable(card, second) &&
         (kept.kind == NORM_NONE || (kept.kind == norm.kind && kept.epsilon == norm.epsilon)) &&
         uintptr_t(norm.scale) % 16 == 0 && in.type == out.type && !in.bricks.bytes &&
         !out.bricks.bytes && !out.base.gated && out.rows == width && width % SLICE == 0 &&
         width >= 2 * SLICE && width <= MOST_RANKS * SLICE;
}

static bool attention_fits(const LinearOp &first, const AttendOp &op, const LinearOp &second) {
  const Heads &heads = op.heads;
  int columns = heads.count * FUSED_HEAD;
  auto lies_at = [&](const Rows &rows, int column) {
    return same_rows(
        rows, {static_cast<char *>(first.out.data) + 2 * column, first.out.stride, first.out.type});
  };
  return op.transient && heads.size == FUSED_HEAD && heads.kv_count == heads.count && !op.chained &&
         heads.count < MOST_ADDENDS && attention_is_plain(op) &&
         first.activation == ACTIVATION_NONE && !first.weight->gated &&
         first.weight->outputs == (op.k.data ? 3 : 1) * columns && lies_at(op.q, 0) &&
         (!op.k.data || (lies_at(op.k, columns) && lies_at(op.v, 2 * columns))) &&
         same_rows(op.out, second.in) && second.weight->inputs == columns;
}

static bool feed_fits(const LinearOp &first, const LinearOp &second) {
  int features = device_matrix(first.weight).rows, of_cluster = 8 * WARP_FEATURES;
  return same_rows(first.out, second.in) && second.weight->inputs == first.weight->outputs &&
         features % of_cluster == 0 && features / of_cluster < MOST_ADDENDS;
}

FusedOps match_sublayer(const Card &card, const Op &start, const Op &second, const Op *third) {
  if (!card.hopper || card.base.reproducible || start.kind != OP_LINEAR) return {};
  const AttendOp *attention =
      third && second.kind == OP_ATTEND && second.attend.map.slots ? &second.attend : nullptr;
  const Op &last = attention ? *third : second;
  const LinearOp &first = start.linear;
  bool fits =
      last.kind == OP_LINEAR && products_fit(card, first, last.linear) &&
      (attention ? attention_fits(first, *attention, last.linear) : feed_fits(first, last.linear));
  return fits ? FusedOps{&first, &last.linear, attention} : FusedOps{};
}

// Every cluster reads all the rows and adds to all of them, so the traffic grows with rows times
// the width's square. One warp would be slow to read a long row of keys.
static bool pays(int width, Extent extent) {
  return extent.rows <= 64 && extent.rows * width * width <= 16 << 20 && extent.longest <= 512;
}

Fusion choose_fusion(const FusedOps &s, Extent extent) {
  int ranks = s.width() / SLICE, features = device_matrix(s.first->weight).rows;
  Fusion f = {Middle::PLAIN, 8};
  if (s.attention) {
    f = {s.attention->k.data ? Middle::SELF : Middle::CROSS, 4, s.attention->heads.count};
  } else {
    if (s.first->weight->gated)
      f.middle = Middle::GATED;
    else if ((extent.rows <= 8 || extent.rows > 16) &&
             features / (4 * WARP_FEATURES) < MOST_ADDENDS)
      f.warps = 4;
    f.clusters = features / (f.warps * WARP_FEATURES);
  }
  if (!pays(s.width(), extent)) return f;
  // Up to four groups of eight rows find processors of their own.
  int most = std::min(
      {ROWS_OF_RANK * ranks, f.clusters * f.warps, ranks <= 4 && extent.rows <= 32 ? 8 : 32});
  f.group_rows = ceil_div(extent.rows, ceil_div(extent.rows, most));
  return f;
}
