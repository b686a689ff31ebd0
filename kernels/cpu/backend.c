// The CPU as a back end. Device memory is host memory, and a run is over when the call returns.
#include "kernels/backend.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/machine.h"
#include "kernels/cpu/experts.h"
#include "kernels/cpu/rates.h"
#include "kernels/cpu/stages.h"

typedef struct {
  Backend base;
  Crew crew;  // its scratch memory serves every plan, and grows to suit the largest
  Slab *open_slab;
} Cpu;

// One allocation holds a plan: this, MAX_STAGES stages for each op, then the ops.
struct Plan {
  int count;
  Op *ops;
  Stage stages[];
};

static void *allocate(Backend *backend, size_t bytes, Error *error) {
  if (!backend_charge(backend, bytes, error)) return NULL;
  void *memory = pages_allocate(bytes);
  if (memory) return memory;
  backend->used -= bytes;
  (void)FAIL_MEMORY(error);
  return NULL;
}

static void release(Backend *backend, void *memory) {
  if (memory) backend->used -= pages_size(memory);
  pages_free(memory);
}

static size_t free_memory(Backend *backend) {
  (void)backend;
  return machine_free_memory();
}

static bool copy(Backend *backend, void *to, const void *from, size_t bytes, Error *error) {
  (void)backend, (void)error;
  if (bytes) memcpy(to, from, bytes);
  return true;
}

static bool copy_rows(Backend *backend, void *to, size_t stride, const void *from, size_t bytes,
                      size_t rows, Error *error) {
  for (size_t row = 0; row < rows; row++)
    copy(backend, (char *)to + row * stride, (const char *)from + row * bytes, bytes, error);
  return true;
}

static Matrix *pack_experts(Cpu *cpu, const MatrixSource *source, Error *error) {
  PackedExperts *all =
      experts_pack(cpu->crew.kernels, source, cpu->crew.threads, &cpu->open_slab, error);
  if (!all) return NULL;
  if (backend_charge(&cpu->base, all->bytes, error)) return &all->shape;
  experts_free(all);
  return NULL;
}

static Matrix *pack(Backend *backend, const MatrixSource *source, Error *error) {
  Cpu *cpu = (Cpu *)backend;
  if (source->experts) return pack_experts(cpu, source, error);
  Packed *matrix =
      matrix_pack(cpu->crew.kernels, source, cpu->crew.threads, &cpu->open_slab, error);
  if (!matrix) return NULL;
  if (backend_charge(backend, matrix->bytes, error)) return &matrix->shape;
  matrix_free(matrix);
  return NULL;
}

static void release_matrix(Backend *backend, Matrix *matrix) {
  if (!matrix) return;
  if (matrix->experts) {
    backend->used -= ((PackedExperts *)matrix)->bytes;
    experts_free((PackedExperts *)matrix);
    return;
  }
  backend->used -= ((Packed *)matrix)->bytes;
  matrix_free((Packed *)matrix);
}

static bool grow_scratch(Cpu *cpu, size_t bytes, Error *error) {
  Crew *crew = &cpu->crew;
  bytes = (bytes / 256 + 1) * 256;
  if (bytes <= crew->scratch_bytes) return true;
  char *scratch = allocate(&cpu->base, bytes * crew->threads, error);
  if (!scratch) return false;
  release(&cpu->base, crew->scratch);
  crew->scratch = scratch;
  crew->scratch_bytes = bytes;
  return true;
}

static bool grow_common(Cpu *cpu, const Op *op, int rows, Error *error) {
  Crew *crew = &cpu->crew;
  size_t bytes = op->kind == OP_EXPERTS ? experts_common_bytes(&op->experts, rows) : 0;
  if (bytes <= crew->common_bytes) return true;
  void *common = allocate(&cpu->base, bytes, error);
  if (!common) return false;
  release(&cpu->base, crew->common);
  crew->common = common;
  crew->common_bytes = bytes;
  return true;
}

static Plan *compile(Backend *backend, const Op *ops, int count, Extent capacity, Error *error) {
  for (int i = 0; i < count; i++)
    if (!grow_scratch((Cpu *)backend, op_scratch(&ops[i], capacity), error) ||
        !grow_common((Cpu *)backend, &ops[i], capacity.rows, error))
      return NULL;
  Plan *plan =
      allocate(backend, sizeof *plan + count * (MAX_STAGES * sizeof(Stage) + sizeof(Op)), error);
  if (!plan) return NULL;
  plan->count = count;
  plan->ops = (Op *)(plan->stages + (size_t)count * MAX_STAGES);
  for (int i = 0; i < count; i++) plan->ops[i] = ops[i];
  return plan;
}

static void release_plan(Backend *backend, Plan *plan) { release(backend, plan); }

static int round_count(int count) { return count; }

static void record_times(const Stage *stages, int count, Extent extent, double start,
                         Profile *profile) {
  for (int i = 0; i < count; i++) {
    bool ends_op = i + 1 == count || stages[i + 1].op != stages[i].op;
    if (!ends_op || stages[i].items == 0) continue;
    op_profile(stages[i].op, extent, stages[i].finished - start, profile);
    start = stages[i].finished;
  }
}

static bool run(Backend *backend, Plan *plan, Extent extent, Error *error) {
  (void)error;
  Crew *crew = &((Cpu *)backend)->crew;
  int count = 0;
  for (int i = 0; i < plan->count; i++)
    count += op_stages(crew, &plan->ops[i], extent, plan->stages + count);
  crew->timed = backend->profile != NULL;
  double start = machine_seconds();
  crew_run(crew, plan->stages, count, extent);
  if (crew->timed) record_times(plan->stages, count, extent, start, backend->profile);
  return true;
}

static bool mark(Backend *backend, uint64_t *made, Error *error) {
  (void)backend, (void)error;
  *made = 0;
  return true;
}

static bool wait_for(Backend *backend, uint64_t made, Error *error) {
  (void)backend, (void)made, (void)error;
  return true;
}

static bool measure_rates(Backend *backend, Rates *rates, Error *error) {
  const Crew *crew = &((Cpu *)backend)->crew;
  return measure_host_rates(crew->kernels, crew->threads, rates, error);
}

static void destroy(Backend *backend) {
  Cpu *cpu = (Cpu *)backend;
  crew_stop(&cpu->crew);
  release(backend, cpu->crew.scratch);
  release(backend, cpu->crew.common);
  slab_close(cpu->open_slab);
  free(cpu);
}

static const BackendCalls CALLS = {
    .destroy = destroy,
    .allocate = allocate,
    .release = release,
    .allocate_shared = allocate,
    .release_shared = release,
    .free_memory = free_memory,
    .put = copy,
    .get = copy,
    .copy = copy_rows,
    .pack = pack,
    .release_matrix = release_matrix,
    .compile = compile,
    .release_plan = release_plan,
    .round_count = round_count,
    .run = run,
    .mark = mark,
    .wait = wait_for,
    .measure_rates = measure_rates,
};

static bool check_options(const BackendOptions *options, const Kernels *kernels, Error *error) {
  if (options->type != DTYPE_NONE && options->type != DTYPE_F32)
    return FAIL(error, "the CPU computes in fp32, not %s; use `dtype=fp32`, or `quantize=int8`",
                dtype_name(options->type));
  return kernels || FAIL(error, "this processor has no '%s' instructions", options->instructions);
}

Backend *cpu_backend_create(const BackendOptions *options, Error *error) {
  const Kernels *kernels = kernels_find(options->instructions);
  if (!check_options(options, kernels, error)) return NULL;
  Cpu *cpu = calloc(1, sizeof *cpu);
  if (!cpu) {
    (void)FAIL_MEMORY(error);
    return NULL;
  }
  int threads = options->threads > 0 ? options->threads : machine_threads();
  int teams = 1;
  while (teams < MAX_TEAMS && 2 * teams * TEAM_THREADS <= threads) teams *= 2;
  // Many threads need more rows to keep busy.
  Limits limits = {
      .step_rows = 96 * divide_up(teams, 2), .pass_rows = 512, .score_rows = 128, .free_rows = 6};
  cpu->base = (Backend){.calls = &CALLS, .type = DTYPE_F32, .limits = limits};
  cpu->crew = (Crew){.kernels = kernels, .threads = threads, .teams = teams};
  if (!crew_start(&cpu->crew, error)) {
    free(cpu);
    return NULL;
  }
  char processor[80];
  machine_name(processor, sizeof processor);
  (void)snprintf(cpu->base.name, sizeof cpu->base.name, "%s (%s, %d thread%s)", processor,
                 kernels->name, threads, threads == 1 ? "" : "s");
  return &cpu->base;
}
