// Turns a plan's ops into launches for one extent. This is where work moves across ops: whoever
// writes the stream also prepares it for the product that reads it next.
#include "kernels/cuda/attention.h"
#include "kernels/cuda/blas.h"
#include "kernels/cuda/experts.h"
#include "kernels/cuda/frames.h"
#include "kernels/cuda/plan.h"
#include "kernels/cuda/rows.h"
#include "kernels/cuda/vocabulary.h"
#include "kernels/cuda/widen.h"

bool library_does_all(const LinearOp &op) {
  return !op.residual && !op.weight->gated &&
         (op.activation == ACTIVATION_NONE || op.activation == ACTIVATION_RELU);
}

namespace {

const char *label_of(const Step *step) { return step->op.label ? step->op.label : ""; }

struct Lowering {
  Launcher &launcher;
  const Plan &plan;
  Extent extent;
  const LinearOp *prepared = nullptr;  // the product that the shadow is for
  const void *measured = nullptr;      // the stream that the moments describe
  Moments moments = {};
  const void *summarized = nullptr;   // the logits that the tiles describe
  const float *floors = nullptr;      // of those logits, if some were not stored
  const LinearOp *rounded = nullptr;  // the product that the 8-bit activations are for
  int side = 0;                       // the buffer that holds them
  PieceScratch pieces = {nullptr, plan.capacity.rows};

  Tiling tiling(const LinearOp &op) const { return choose_tiling(*launcher.card, op, extent.rows); }

  template <class T = char>
  T *use(const Scratch &scratch, size_t count) {
    if (launcher.ok && count * sizeof(T) > scratch.bytes)
      launcher.ok = FAIL(launcher.error, "%s: the plan has too little scratch memory for %d rows",
                         launcher.label, extent.rows);
    return reinterpret_cast<T *>(scratch.data);
  }

  Rows use_rows(const Scratch &scratch, int stride, DType type, int copies = 1) {
    return {use(scratch, size_t(copies) * extent.rows * stride * dtype_size(type)), stride, type};
  }

  Rows shadow(int width) {
    return use_rows(plan.shadow, round_up(width, 64), launcher.card->base.type);
  }

  void *room_to_widen(const DeviceMatrix &matrix) {
    return use(plan.widened, widened_bytes(*launcher.card, matrix));
  }

  float2 *logit_tiles(int vocabulary) {
    return use<float2>(plan.logit_tiles, size_t(extent.rows) * logit_tile_count(vocabulary));
  }

  bool needs_shadow(const LinearOp &op) const {
    return op.norm.kind != NORM_NONE || op.in.type != launcher.card->base.type;
  }

  Moments new_moments(const void *stream, int parts) {
    measured = stream;
    const Scratch &other = plan.moments[static_cast<void *>(moments.sums) == plan.moments[0].data];
    return moments = {use<float2>(other, size_t(extent.rows) * parts), parts};
  }

  void wrote(const Rows &rows) {
    if (measured == rows.data) measured = nullptr;
    if (summarized == rows.data) summarized = nullptr;
  }

  // What a row kernel should write for `reader`, which may be NULL.
  ShadowRequest request_shadow(const LinearOp *reader, int parts = 1) {
    if (!reader || !needs_shadow(*reader)) return {};
    prepared = reader;
    if (tiling(*reader).path == Path::LIBRARY)
      return {shadow(reader->weight->inputs), reader->norm, true, nullptr};
    float2 *sums =
        reader->norm.kind != NORM_NONE ? new_moments(reader->in.data, parts).sums : nullptr;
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

  ByteRows bytes_for(const LinearOp &op) {
    int groups = ceil_div(op.weight->inputs, SCALE_GROUP), stride = scale_stride(plan);
    return {use_rows(plan.bytes[side], groups * SCALE_GROUP, device_matrix(op.weight).type),
            {use<float>(plan.scales[side], size_t(groups) * stride), stride}};
  }

  // Where to write the inputs of `next`, which may be NULL. Nowhere, unless it takes them in FP8.
  ByteRows request_fp8(const LinearOp *next) {
    if (!next || !tiling(*next).bytes || device_matrix(next->weight).type != DTYPE_FP8) return {};
    rounded = next;
    side ^= 1;
    return bytes_for(*next);
  }

  void take_inputs(const LinearOp &op, const Tiling &tiles, LinearArgs *a) {
    if (!tiles.bytes) {
      a->x = input_of(op);
      return;
    }
    ByteRows x = bytes_for(op);
    if (rounded != &op) launch_quantize(launcher, input_of(op), x, extent.rows, op.weight->inputs);
    a->x = x.rows, a->scales = x.scales;
  }

  // One FP8 product writes the inputs of the next, in place of its shadow or its output.
  void hand_over_fp8(const Step &step, const Tiling &tiles, LinearArgs *a) {
    if (a->x.type != DTYPE_FP8 || !writes_fp8(*launcher.card, a->weight, tiles)) return;
    ByteRows next = request_fp8(step.reader ? step.reader : step.heir);
    if (!next.rows.data) return;
    (step.reader ? a->shadow : a->out) = next.rows;
    a->new_scales = next.scales;
  }

  void attend(const Step &step) {
    const Card &card = *launcher.card;
    const AttendOp &op = step.op.attend;
    pieces.data = use(plan.attention, attention_scratch_bytes(card, op, extent));
    launch_attention(launcher, op, extent, &pieces,
                     request_fp8(attention_writes_fp8(card, op, extent) ? step.heir : nullptr));
  }

  // Both sides of a wide product have one type.
  void multiply(const LinearArgs &a, const Tiling &tiles) {
    if (tiles.path == Path::WIDE && a.x.type != a.weight.type)
      return launch_wide_widened(launcher, a, tiles, room_to_widen(a.weight));
    launch_linear(launcher, a, tiles);
  }

  void own_product(const Step &step, const Tiling &tiles) {
    const LinearOp &op = step.op.linear;
    int outputs = op.weight->outputs;
    LinearArgs a = {{}, device_matrix(op.weight), step.constants, extent.rows};
    take_inputs(op, tiles, &a);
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
    hand_over_fp8(step, tiles, &a);
    if (tiles.path == Path::WIDE && tiles.split > 1)
      a.handovers = use(plan.handovers, handover_bytes(*launcher.card));
    if (step.makes_logits && summarizes_logits(tiles)) {
      summarized = op.out.data;
      a.logit_tiles = logit_tiles(outputs);
    }
    int head =
        step.searched ? head_features(*launcher.card, *step.searched, tiles, extent.rows) : 0;
    if (head) return sparse_logits(*step.searched, a, tiles, head);
    multiply(a, tiles);
  }

  void sparse_logits(const SearchOp &search, LinearArgs a, Tiling tiles, int head) {
    tiles.last_feature = head;
    multiply(a, tiles);
    float *own = use<float>(plan.floors, extent.rows);
    launch_floors(launcher, search, a.logit_tiles, head, own, extent.rows);
    a.floors = floors = own;
    tiles.first_feature = head, tiles.last_feature = a.weight.rows;
    multiply(a, tiles);
  }

  void library_product(const Step &step) {
    const LinearOp &op = step.op.linear;
    const DeviceMatrix &matrix = device_matrix(op.weight);
    bool direct = library_does_all(op);
    Rows x = input_of(op),
         sums = direct ? op.out
                       : use_rows(plan.sums, round_up(matrix.rows, 64), x.type, 1 + op.residual);
    BlasProduct product = {x,
                           {matrix.data, matrix.stride, matrix.type},
                           sums,
                           extent.rows,
                           matrix.rows,
                           matrix.base.inputs,
                           op.scale,
                           step.library_bias,
                           direct && op.activation == ACTIVATION_RELU,
                           plan.is_step};
    // An odd vocabulary would get a slow algorithm. Other outputs may have neighbours in their
    // rows.
    if (step.makes_logits && sums.type == DTYPE_F32 && sums.stride >= round_up(matrix.rows, 64))
      product.outputs = round_up(matrix.rows, 64);
    if (dtype_is_quantized(matrix.type))
      multiply_widened(launcher, product, matrix, room_to_widen(matrix));
    else
      launcher.multiply(product, linear_work("cuBLASLt", matrix, extent.rows, product.out.type));
    wrote(op.out);
    if (direct) return;
    if (!op.residual) return launch_activate(launcher, op, sums, op.out, extent.rows);
    StreamUpdate update = {op.out, op.residual_norm, sums, op.bias, op.out, op.weight->outputs};
    if (matrix.base.gated || op.activation != ACTIVATION_NONE) {
      update.addend.data = plan.sums.data + extent.rows * sums.stride * dtype_size(sums.type);
      update.bias = nullptr;
      launch_activate(launcher, op, sums, update.addend, extent.rows);
    }
    update_stream(update, step.reader);
  }

  const float2 *tiles_of(const Rows &logits, int vocabulary) {
    if (summarized != logits.data)
      launch_logit_tiles(launcher, logits, vocabulary, logit_tiles(vocabulary), extent.rows);
    summarized = nullptr;
    return logit_tiles(vocabulary);
  }

  Summaries summaries_of(const SearchOp &op) {
    Summaries given = {tiles_of(op.logits, op.search->vocabulary), floors};
    floors = nullptr;
    return given;
  }

  // The sub-layer at this step, if one kernel is to run it.
  const FusedOps *fused_at(const Step *step) const {
    bool found = step < plan.steps + plan.count && step->sublayer.first &&
                 choose_fusion(step->sublayer, extent).group_rows;
    return found ? &step->sublayer : nullptr;
  }

  bool follows(const Step *step, const FusedOps &last) const {
    return fused_at(step) && step->sublayer.first->in.data == last.second->out.data;
  }

  // A chain ends with a kernel of its own, so a single sub-layer would gain nothing.
  bool starts_chain(const Step *step) const {
    return fused_at(step) && follows(step + step->sublayer.op_count(), step->sublayer);
  }

  // Returns the step after the chain.
  const Step *lower_chain(const Step *step) {
    const FusedOps &head = step->sublayer;
    int width = head.width(), length = 0;
    size_t bytes = split_sums_bytes(width, plan.capacity.rows);
    SplitSums sums = split_sums(use(plan.split_sums, bytes), bytes);
    for (; follows(step, head); step += step->sublayer.op_count()) {
      const FusedOps &ops = step->sublayer;
      launcher.label = ops.attention ? label_of(step + 1) : "feed-forward";
      launch_sublayer(launcher, ops, step->constants, step[ops.op_count() - 1].constants, sums,
                      length++, extent);
    }
    const LinearOp *reader = step[-1].reader;
    if (reader && tiling(*reader).path == Path::LIBRARY) reader = nullptr;
    wrote(head.second->out);
    launcher.label = "join";
    launch_join(launcher, sums, length, head.second->out, width,
                request_shadow(reader, width / SLICE), extent.rows);
    return step;
  }

  bool starts_search(const Step *step) const {
    return step->op.kind == OP_SELECT && step + 1 < plan.steps + plan.count &&
           step[1].op.kind == OP_ADVANCE && step[1].op.search.search == step->op.search.search &&
           suits_search(*launcher.card, step->op.search, extent.rows);
  }

  const Step *lower_search(const Step *step) {
    const SearchOp &op = step->op.search;
    Summaries given = summaries_of(op);
    launcher.label = "search";
    launch_search(launcher, op, given, extent.rows);
    launcher.fenced = true;
    return step + 2;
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
    case OP_EXPERTS:
      wrote(op.experts.stream);
      return launch_experts(
          launcher, op.experts,
          use(plan.experts, experts_scratch_bytes(*launcher.card, op.experts, extent.rows)),
          request_shadow(step.reader), extent.rows);
    case OP_CAP: wrote(op.cap.rows); return launch_cap(launcher, op.cap, extent.rows);
    case OP_NORM:
      if (op.norm.adds) {
        wrote(op.norm.out);
        return launch_branch(launcher, op.norm, request_shadow(step.reader), extent.rows);
      }
      return update_stream({op.norm.in, op.norm.norm, {}, nullptr, op.norm.out, op.norm.width},
                           step.reader);
    case OP_ATTEND: return attend(step);
    case OP_MOVE:
      wrote(op.move.to);
      launch_move(launcher, op.move, extent.rows);
      launcher.fenced = plan.is_step;  // attention reads the cache ahead of its wait
      return;
    case OP_PIXELS: wrote(op.pixels.out); return launch_pixels(launcher, op.pixels, extent.rows);
    case OP_FILTER: wrote(op.filter.out); return launch_filter(launcher, op.filter, extent.rows);
    case OP_UNFOLD: wrote(op.unfold.out); return launch_unfold(launcher, op.unfold, extent.rows);
    case OP_RANK: return launch_rank(launcher, op.rank, extent.rows);
    case OP_POOL: wrote(op.pool.out); return launch_pool(launcher, op.pool, extent);
    case OP_SCORE:
      return launch_score(launcher, op.score, tiles_of(op.score.logits, op.score.vocabulary),
                          extent.rows);
    case OP_ALIGN: return launch_align(launcher, op.align, extent);
    case OP_SELECT: return launch_select(launcher, op.search, summaries_of(op.search), extent.rows);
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
  for (const Step *step = plan.steps; step < plan.steps + plan.count && launcher.ok;) {
    launcher.label = label_of(step);
    if (lowering.starts_chain(step))
      step = lowering.lower_chain(step);
    else if (lowering.starts_search(step))
      step = lowering.lower_search(step);
    else
      lowering.lower(*step++);
  }
}
