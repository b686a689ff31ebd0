// Turns a plan's ops into launches for one extent. This is where work moves across ops: whoever
// writes the stream also prepares it for the product that reads it next.
#include "kernels/cuda/attention.h"
#include "kernels/cuda/blas.h"
#include "kernels/cuda/plan.h"
#include "kernels/cuda/rows.h"
#include "kernels/cuda/vocabulary.h"

bool library_does_all(const LinearOp &op) {
  return !op.residual && !op.weight->gated &&
         (op.activation == ACTIVATION_NONE || op.activation == ACTIVATION_RELU);
}

namespace {

struct Lowering {
  Launcher &launcher;
  const Plan &plan;
  Extent extent;
  const LinearOp *prepared = nullptr;  // the product that the shadow is for
  const void *measured = nullptr;      // the stream that the moments describe
  Moments moments = {};
  const void *summarized = nullptr;   // the logits that the tiles describe
  const LinearOp *rounded = nullptr;  // the product that the 8-bit activations are for
  int side = 0;                       // the buffer that holds them

  Tiling tiling(const LinearOp &op) const { return choose_tiling(*launcher.card, op, extent.rows); }

  Rows shadow(int width) const {
    return {plan.shadow, round_up(width, 64), launcher.card->base.type};
  }

  bool needs_shadow(const LinearOp &op) const {
    return op.norm.kind != NORM_NONE || op.in.type != launcher.card->base.type;
  }

  Moments new_moments(const void *stream, int parts) {
    measured = stream;
    return moments = {plan.moments[moments.sums == plan.moments[0]], parts};
  }

  void wrote(const Rows &rows) {
    if (measured == rows.data) measured = nullptr;
    if (summarized == rows.data) summarized = nullptr;
  }

  // What a row kernel should write for `reader`, which may be NULL.
  ShadowRequest request_shadow(const LinearOp *reader) {
    if (!reader || !needs_shadow(*reader)) return {};
    prepared = reader;
    if (tiling(*reader).path == Path::LIBRARY)
      return {shadow(reader->weight->inputs), reader->norm, true, nullptr};
    float2 *sums = reader->norm.kind != NORM_NONE ? new_moments(reader->in.data, 1).sums : nullptr;
    return {shadow(reader->weight->inputs), reader->norm, false, sums};
  }

  void update_stream(const StreamUpdate &update, const LinearOp *reader) {
    wrote(update.stream);
    launch_stream_update(launcher, update, request_shadow(reader), extent.rows);
  }

  Rows input_of(const LinearOp &op) {
    if (!needs_shadow(op)) return op.in;
    if (prepared != &op) update_stream({op.in, {}, {}, nullptr, {}, op.weight->inputs}, &op);
    return shadow(op.weight->inputs);
  }

  ByteRows bytes_for(const LinearOp &op) const {
    DType type = device_matrix(op.weight).type;
    return {{plan.bytes[side], round_up(op.weight->inputs, SCALE_GROUP), type},
            {plan.scales[side], scale_stride(plan)}};
  }

  // Where to write the inputs of `next`, which may be NULL. Nowhere, unless it takes them in FP8.
  ByteRows request_fp8(const LinearOp *next) {
    if (!next || !tiling(*next).bytes || device_matrix(next->weight).type != DTYPE_FP8) return {};
    rounded = next;
    side ^= 1;
    return bytes_for(*next);
  }

  // Both sides of a wide product have one type.
  void match_types(const LinearOp &op, const Tiling &tiles, LinearArgs *a) {
    if (!tiles.bytes) {
      a->x = input_of(op);
      if (tiles.path == Path::WIDE && a->weight.scales)
        a->weight = launch_widen(launcher, a->weight, false, plan.widened);
      return;
    }
    ByteRows x = bytes_for(op);
    if (rounded != &op) launch_quantize(launcher, input_of(op), x, extent.rows, op.weight->inputs);
    a->x = x.rows, a->scales = x.scales;
  }

  // One FP8 product writes the inputs of the next, in place of its shadow or its output.
  void hand_over_fp8(const Step &step, LinearArgs *a) {
    if (a->x.type != DTYPE_FP8) return;
    ByteRows next = request_fp8(step.reader ? step.reader : step.heir);
    if (!next.rows.data) return;
    (step.reader ? a->shadow : a->out) = next.rows;
    a->new_scales = next.scales;
  }

  void attend_cache(const Step &step) {
    const AttendCacheOp &op = step.op.attend_cache;
    if (suits_attend_rows(*launcher.card, op, extent))
      return launch_attend_rows(launcher, op, extent, request_fp8(step.heir));
    launch_attend_cache(launcher, op, extent, plan.attention);
  }

  void own_product(const Step &step, const Tiling &tiles) {
    const LinearOp &op = step.op.linear;
    int outputs = op.weight->outputs;
    LinearArgs a = {{}, device_matrix(op.weight), step.constants, extent.rows};
    match_types(op, tiles, &a);
    const Norm &norm = op.residual ? op.residual_norm : op.norm;
    if (norm.kind != NORM_NONE) {
      if (op.residual && measured != op.out.data)
        launch_stream_update(launcher, {op.out, {}, {}, nullptr, {}, outputs},
                             {{}, {}, false, new_moments(op.out.data, 1).sums}, extent.rows);
      a.moments = moments;
      a.epsilon = norm.epsilon;
      a.inverse_width = 1.0f / (op.residual ? outputs : op.weight->inputs);
      a.centered = norm.kind == NORM_LAYER;
    }
    a.activation = op.activation;
    a.residual = op.residual;
    a.out = op.out;
    wrote(op.out);
    if (step.reader) a.new_moments = new_moments(op.out.data, moment_parts(tiles, outputs));
    if (step.reader && tiling(*step.reader).path != Path::LIBRARY) {
      prepared = step.reader;
      a.shadow = shadow(outputs);
    }
    hand_over_fp8(step, &a);
    if (step.makes_logits && tiles.path != Path::SLIM) {
      summarized = op.out.data;
      a.logit_tiles = plan.logit_tiles;
    }
    launch_linear(launcher, a, tiles);
  }

  Rows library_weight(DeviceMatrix matrix) {
    if (matrix.scales) matrix = launch_widen(launcher, matrix, true, plan.widened);
    return {matrix.data, matrix.stride, matrix.type};
  }

  void library_product(const Step &step) {
    const LinearOp &op = step.op.linear;
    const DeviceMatrix &matrix = device_matrix(op.weight);
    bool direct = library_does_all(op);
    Rows x = input_of(op), sums = {plan.sums, round_up(matrix.rows, 64), x.type};
    BlasProduct product = {x,
                           library_weight(matrix),
                           direct ? op.out : sums,
                           extent.rows,
                           matrix.rows,
                           matrix.base.inputs,
                           op.scale,
                           step.library_bias,
                           direct && op.activation == ACTIVATION_RELU,
                           plan.reads_cache};
    // An odd vocabulary would get a slow algorithm.
    if (product.out.type == DTYPE_F32 && product.out.stride >= round_up(matrix.rows, 64))
      product.outputs = round_up(matrix.rows, 64);
    launcher.stamp(linear_work("cuBLASLt", matrix, extent.rows, product.out.type));
    launcher.ok = launcher.ok && blas_multiply(launcher.card, product, launcher.error);
    launcher.fenced = false;
    wrote(op.out);
    if (direct) return;
    if (!op.residual) return launch_activate(launcher, op, sums, op.out, extent.rows);
    StreamUpdate update = {op.out, op.residual_norm, sums, op.bias, op.out, op.weight->outputs};
    if (matrix.base.gated || op.activation != ACTIVATION_NONE) {
      update.addend.data = plan.sums + extent.rows * sums.stride * dtype_size(sums.type);
      update.bias = nullptr;
      launch_activate(launcher, op, sums, update.addend, extent.rows);
    }
    update_stream(update, step.reader);
  }

  const float2 *tiles_of(const Rows &logits, int vocabulary) {
    if (summarized != logits.data)
      launch_logit_tiles(launcher, logits, vocabulary, plan.logit_tiles, extent.rows);
    summarized = nullptr;
    return plan.logit_tiles;
  }

  void lower(const Step &step) {
    const Op &op = step.op;
    switch (op.kind) {
    case OP_EMBED:
      wrote(op.embed.out);
      return launch_embed(launcher, op.embed, request_shadow(step.reader), extent.rows);
    case OP_LINEAR:
      if (Tiling tiles = tiling(op.linear); tiles.path != Path::LIBRARY)
        return own_product(step, tiles);
      return library_product(step);
    case OP_NORM:
      return update_stream({op.norm.in, op.norm.norm, {}, nullptr, op.norm.out, op.norm.width},
                           step.reader);
    case OP_ATTEND: return launch_attend(launcher, op.attend, extent);
    case OP_ATTEND_CACHE: return attend_cache(step);
    case OP_MOVE:
      wrote(op.move.to);
      launch_move(launcher, op.move, extent.rows);
      launcher.fenced = plan.reads_cache;  // attention reads the cache ahead of its wait
      return;
    case OP_POOL: wrote(op.pool.out); return launch_pool(launcher, op.pool, extent);
    case OP_SCORE:
      return launch_score(launcher, op.score, tiles_of(op.score.logits, op.score.vocabulary),
                          extent.rows);
    case OP_SELECT:
      return launch_select(launcher, op.search,
                           tiles_of(op.search.logits, op.search.search->vocabulary), extent.rows);
    case OP_ADVANCE:
      launch_advance(launcher, op.search, extent.rows);
      launcher.fenced = true;  // and so are the search's tables
      return;
    }
  }
};

}  // namespace

void lower_plan(Launcher &launcher, const Plan &plan, Extent extent) {
  Lowering lowering = {launcher, plan, extent};
  for (int i = 0; i < plan.count && launcher.ok; i++) {
    launcher.label = plan.steps[i].op.label ? plan.steps[i].op.label : "";
    NsightRange range(launcher.label);
    lowering.lower(plan.steps[i]);
  }
}
