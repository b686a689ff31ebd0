// Compiles a program: finds who reads what, folds constants, and takes all scratch memory.
#include <stdlib.h>

#include <algorithm>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/blas.h"
#include "kernels/cuda/experts.h"
#include "kernels/cuda/plan.h"
#include "kernels/cuda/rows.h"
#include "kernels/cuda/vocabulary.h"
#include "kernels/cuda/widen.h"

// The stream rows that an op writes with a kernel that can prepare them for a product.
static const void *stream_written(const Op &op, int *width) {
  if (op.kind == OP_EMBED) return *width = op.embed.table->inputs, op.embed.out.data;
  if (op.kind == OP_EXPERTS) return *width = op.experts.up->inputs, op.experts.stream.data;
  if (op.kind == OP_NORM) return *width = op.norm.width, op.norm.out.data;
  if (op.kind != OP_LINEAR || !op.linear.residual) return nullptr;
  return *width = op.linear.weight->outputs, op.linear.out.data;
}

// Notes what the next op does with the output of a step.
static void look_ahead(Step *step, const Step *next) {
  const Op &op = next->op;
  int width;
  const void *stream = stream_written(step->op, &width);
  if (stream && op.kind == OP_LINEAR && op.linear.in.data == stream &&
      op.linear.weight->inputs == width)
    step->reader = &op.linear;
  auto reads = [&](const Rows &rows, int columns) {
    return op.kind == OP_LINEAR && rows.type != DTYPE_F32 && op.linear.in.data == rows.data &&
           op.linear.in.stride == rows.stride && op.linear.weight->inputs == columns;
  };
  const AttendOp &attention = step->op.attend;
  if (step->op.kind == OP_ATTEND &&
      reads(attention.out, attention.heads.count * attention.heads.size))
    step->heir = &op.linear;
  if (step->op.kind != OP_LINEAR) return;
  const LinearOp &linear = step->op.linear;
  if (linear.transient && reads(linear.out, linear.weight->outputs)) step->heir = &op.linear;
  if (linear.weight->gated) return;
  auto sweeps = [&](const Rows &logits, int vocabulary) {
    return logits.data == linear.out.data && vocabulary == linear.weight->outputs;
  };
  step->makes_logits =
      op.kind == OP_SCORE
          ? sweeps(op.score.logits, op.score.vocabulary)
          : op.kind == OP_SELECT && sweeps(op.search.logits, op.search.search->vocabulary);
  if (step->makes_logits && op.kind == OP_SELECT && linear.transient && !linear.residual &&
      linear.activation == ACTIVATION_NONE)
    step->searched = &op.search;
}

// Scratch memory is one allocation. The first pass over the plan only adds up its size.
struct Carver {
  char *base;
  size_t size = 0;

  template <class T>
  void carve(T **pointer, size_t bytes) {
    *pointer = base && bytes ? reinterpret_cast<T *>(base + size) : nullptr;
    size += (bytes + 255) / 256 * 256;
  }

  void carve(Scratch *scratch, size_t bytes) { carve(&scratch->data, scratch->bytes = bytes); }
};

struct Needs {
  size_t shadow, moments, sums, widened, byte_columns, logit_tiles, attention, split_sums, experts,
      handovers;
  bool library;
};

static void raise(size_t *need, size_t bytes) { *need = std::max(*need, bytes); }

// An op that ever takes the wide path, or the library's, takes it at the most rows.
static void carve_linear(const Card &card, Step *step, size_t rows, Needs *needs, Carver *carver) {
  const LinearOp &op = step->op.linear;
  const DeviceMatrix &matrix = device_matrix(op.weight);
  size_t size = dtype_size(card.base.type), padded = round_up(matrix.rows, MATRIX_ROW_PADDING);
  if (op.in.type == DTYPE_F32) raise(&needs->shadow, rows * matrix.stride * size);
  if (linear_is_fusable(card, op)) {
    carver->carve(&step->constants, padded / 4 * sizeof(Constants));
    size_t parts = op.residual
                       ? std::max(rows * ceil_div(matrix.rows, 32),
                                  std::min<size_t>(rows, SLIM_MAX_ROWS) * ceil_div(matrix.rows, 8))
                       : rows;
    raise(&needs->moments, parts * sizeof(float2));
  }
  Tiling tiling = choose_tiling(card, op, rows);
  bool wide = tiling.path == Path::WIDE, library = tiling.path == Path::LIBRARY;
  if (may_split_wide(card, op)) needs->handovers = handover_bytes(card);
  if (tiling.bytes) raise(&needs->byte_columns, round_up(matrix.stride, SCALE_GROUP));
  if (dtype_is_quantized(matrix.type) && (library || (wide && !tiling.bytes)))
    raise(&needs->widened, widened_bytes(card, matrix));
  if (!library) return;
  needs->library = true;
  if (!library_does_all(op))
    raise(&needs->sums, rows * round_up(matrix.rows, 64) * size << op.residual);
  else if (op.bias)
    carver->carve(&step->library_bias, padded * dtype_size(op.out.type));
}

// Scratch memory that outlives a run is for one width, so a plan fuses only that.
static void find_sublayers(const Card &card, Plan *plan) {
  for (int i = 0, width = 0; plan->is_step && i + 1 < plan->count; i++) {
    Step *step = &plan->steps[i];
    FusedOps found =
        match_sublayer(card, step[0].op, step[1].op, i + 2 < plan->count ? &step[2].op : nullptr);
    if (!found.first || (width && found.width() != width)) continue;
    step->sublayer = found;
    width = found.width();
  }
}

Plan *describe_plan(const Card &card, const Op *ops, int count, Extent capacity, Error *error) {
  auto *plan = static_cast<Plan *>(calloc(1, sizeof(Plan) + count * sizeof(Step)));
  if (!plan) {
    (void)FAIL_MEMORY(error);
    return nullptr;
  }
  plan->steps = reinterpret_cast<Step *>(plan + 1);
  plan->count = count;
  plan->capacity = capacity;
  for (int i = 0; i < count; i++) {
    plan->steps[i].op = ops[i];
    plan->is_step |= ops[i].kind == OP_ATTEND && ops[i].attend.map.slots;
    if (i > 0) look_ahead(&plan->steps[i - 1], &plan->steps[i]);
  }
  find_sublayers(card, plan);
  return plan;
}

size_t carve_plan(const Card &card, Plan *plan, void *memory) {
  size_t rows = plan->capacity.rows;
  Needs needs = {};
  Carver carver = {static_cast<char *>(memory)};
  carver.carve(&plan->memory, 1);
  for (Step *step = plan->steps; step < plan->steps + plan->count; step++) {
    const Op &op = step->op;
    if (op.kind == OP_LINEAR) carve_linear(card, step, rows, &needs, &carver);
    if (op.kind == OP_EXPERTS) raise(&needs.experts, experts_scratch_bytes(card, op.experts, rows));
    if (step->sublayer.first) needs.split_sums = split_sums_bytes(step->sublayer.width(), rows);
    if (op.kind == OP_ATTEND)
      raise(&needs.attention, attention_scratch_bytes(card, op.attend, plan->capacity));
    int vocabulary = op.kind == OP_SCORE    ? op.score.vocabulary
                     : op.kind == OP_SELECT ? op.search.search->vocabulary
                                            : 0;
    raise(&needs.logit_tiles, rows * logit_tile_count(vocabulary) * sizeof(float2));
  }
  carver.carve(&plan->shadow, needs.shadow);
  for (Scratch &moments : plan->moments) carver.carve(&moments, needs.moments);
  carver.carve(&plan->sums, needs.sums);
  carver.carve(&plan->widened, needs.widened);
  for (Scratch &bytes : plan->bytes) carver.carve(&bytes, rows * needs.byte_columns);
  for (Scratch &scales : plan->scales)
    carver.carve(&scales, needs.byte_columns / SCALE_GROUP * scale_stride(*plan) * sizeof(float));
  carver.carve(&plan->logit_tiles, needs.logit_tiles);
  carver.carve(&plan->floors, needs.logit_tiles ? rows * sizeof(float) : 0);
  carver.carve(&plan->attention, needs.attention);
  carver.carve(&plan->split_sums, needs.split_sums);
  carver.carve(&plan->experts, needs.experts);
  carver.carve(&plan->handovers, needs.handovers);
  plan->needs_library = needs.library;
  return carver.size;
}

static bool fill_constants(Card *card, const Plan *plan, Error *error) {
  Launcher launcher(card, error);
  launcher.label = "compiling";
  for (const Step *step = plan->steps; step < plan->steps + plan->count; step++) {
    const LinearOp &op = step->op.linear;
    if (step->constants)
      launch_fold(launcher, op, step->reader ? step->reader->norm : Norm{}, step->constants);
    if (step->library_bias)
      launch_convert(launcher, {const_cast<float *>(op.bias), 0, DTYPE_F32},
                     {step->library_bias, 0, op.out.type}, 1, op.weight->outputs);
  }
  return card_flush(card, error) && issue_launches(card, launcher);
}

Plan *card_compile(Backend *backend, const Op *ops, int count, Extent capacity, Error *error) {
  Card *card = card_of(backend);
  Plan *plan = describe_plan(*card, ops, count, capacity, error);
  if (!plan) return nullptr;
  size_t bytes = carve_plan(*card, plan, nullptr);
  if (!plan->needs_library || blas_reserve(card, error))
    carve_plan(*card, plan, card_allocate(backend, bytes, error));
  if (plan->memory && fill_constants(card, plan, error)) return plan;
  card_release_plan(backend, plan);
  return nullptr;
}

void card_release_plan(Backend *backend, Plan *plan) {
  if (!plan) return;
  card_release(backend, plan->memory);
  for (int i = 0; i < plan->graph_count; i++)
    if (plan->graphs[i].replay) cudaGraphExecDestroy(plan->graphs[i].replay);
  free(plan);
}
