// Runs one table of op cases on a device's back ends, against a double-precision reference.
//
//   test_ops [TEXT...]   only the cases whose "type/weights name" holds every TEXT
//   XFRUN_DEVICE=cuda    the card, in every type, with and without its newest instructions,
//                        and with reproducible kernels;
//                        otherwise the CPU, with each instruction set that it has
//   XFRUN_SMALL=1        a subset for compute-sanitizer, run in this very process
//   XFRUN_ALL=1          on a card, every case in every type and mode instead of a sample
//   XFRUN_SHARD=2/6      every sixth case from the second, so that runs can go side by side
//
// A failure prints one line and the run goes on. Cases run in a child process, which is replaced
// if it crashes, hangs or loses its device. That is why this program does not use cmocka.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/machine.h"
#include "kernels/cpu/kernels.h"
#include "test/support/ops_cases.h"
#include "test/support/ops_compare.h"
#include "test/support/ops_device.h"
#include "test/support/ops_reference.h"

enum { REPEATS = 100, MAX_RESTARTS = 12, MAX_DEVICES = 8, CPU_THREADS = 9 };  // two teams
// On a card, every program of several ops runs in each launch mode, and one in so many of the
// others.
enum { MODES_ONE_IN = 8, PORTABLE_ONE_IN = 4 };
enum { BEST, PORTABLE, REPRODUCIBLE };  // a card's back ends
enum { SPARE_ROWS = 8192 };             // enough for every product to be sized as a wide one

typedef struct {
  DType type, weights;
  int one_in;  // of the cases, to keep a run short
  bool grouped;
} Variant;

// The CPU keeps weights that bf16 holds exactly in that type.
static const Variant CPU_VARIANTS[] = {{DTYPE_F32, DTYPE_F32, 1},
                                       {DTYPE_F32, DTYPE_BF16, 1},
                                       {DTYPE_F32, DTYPE_I8, 1},
                                       {DTYPE_F32, DTYPE_I4, 2, true},
                                       {DTYPE_F32, DTYPE_I8, 2, true},
                                       {DTYPE_F32, DTYPE_FP8, 16, true},
                                       {0}};
static const Variant CUDA_VARIANTS[] = {{DTYPE_F16, DTYPE_F16, 1},
                                        {DTYPE_F16, DTYPE_I8, 2},
                                        {DTYPE_F16, DTYPE_FP8, 3},
                                        {DTYPE_BF16, DTYPE_BF16, 3},
                                        {DTYPE_BF16, DTYPE_I8, 12},
                                        {DTYPE_BF16, DTYPE_FP8, 12},
                                        {DTYPE_F32, DTYPE_F32, 4},
                                        {DTYPE_F32, DTYPE_I8, 16},
                                        {DTYPE_F32, DTYPE_FP8, 16},
                                        {DTYPE_F16, DTYPE_I4, 3, true},
                                        {DTYPE_F16, DTYPE_I8, 6, true},
                                        {DTYPE_F16, DTYPE_FP8, 6, true},
                                        {DTYPE_BF16, DTYPE_I4, 6, true},
                                        {DTYPE_BF16, DTYPE_I8, 12, true},
                                        {DTYPE_BF16, DTYPE_FP8, 12, true},
                                        {DTYPE_F32, DTYPE_I4, 16, true},
                                        {0}};
static const char *const CPU_SETS[] = {"avx512-vnni", "avx512", "avx2",
                                       "neon-dot",    "neon",   "generic"};

// Shared with the child, so that it outlives a crash.
typedef struct {
  int variant, index;  // the case in hand
  int passed, failed, skipped;
  bool no_device;
  char doing[256];
} Progress;

static struct {
  bool cuda, small, all, fp8, hopper, portable_fp8;
  char **filters;
  Cases table;
  Progress *progress;
  Device devices[MAX_DEVICES], threaded[MAX_DEVICES];  // the latter on the CPU only
  const char *names[MAX_DEVICES];
  int device_count, cases_run, shard, shards;
  double margin, reference_seconds;
} suite;

static void close_devices(void) {
  for (int i = 0; i < suite.device_count; i++) {
    device_close(&suite.devices[i]);
    if (!suite.cuda) device_close(&suite.threaded[i]);
  }
  suite.device_count = 0;
}

static bool open_device(DType type, const char *instructions, Error *error) {
  BackendOptions options = {.type = type, .threads = 1, .instructions = instructions};
  int i = suite.device_count;
  options.reproducible = suite.cuda && i == REPRODUCIBLE;
  suite.names[i] = options.reproducible ? "reproducible" : instructions ? instructions : "best";
  suite.devices[i].backend =
      (suite.cuda ? cuda_backend_create : cpu_backend_create)(&options, error);
  options.threads = CPU_THREADS;
  if (!suite.cuda) suite.threaded[i].backend = cpu_backend_create(&options, error);
  if (!suite.devices[i].backend || (!suite.cuda && !suite.threaded[i].backend)) return false;
  suite.device_count++;
  return true;
}

static bool open_devices(DType type, Error *error) {
  if (suite.device_count && suite.devices[0].backend->type == type) return true;
  close_devices();
  if (suite.cuda) {
    CudaInfo info;
    if (!cuda_probe(&info, error)) return false;
    suite.fp8 = info.cards[0].major * 10 + info.cards[0].minor >= 89;
    suite.hopper = info.cards[0].major == 9;
    suite.portable_fp8 = info.runtime_version >= 12040;
    return open_device(type, NULL, error) && open_device(type, "portable", error) &&
           open_device(type, NULL, error);
  }
  for (int i = 0; i < COUNT_OF(CPU_SETS); i++)
    if (kernels_find(CPU_SETS[i]) && !open_device(type, CPU_SETS[i], error)) return false;
  return true;
}

static uint64_t seed_of(const char *name) {
  uint64_t seed = 0;
  for (; *name; name++) seed = (seed + (unsigned char)*name) * 0x9e3779b97f4a7c15U;
  return seed;
}

// A fixed choice, which differs from type to type since the title holds the type.
static bool is_sampled(const char *title, int one_in, int draw) {
  return suite.all || (seed_of(title) >> (48 - 10 * draw)) % (uint64_t)one_in == 0;
}

// One case on one back end.
typedef struct {
  const Rig *rig;
  const char *title, *initial;
  char *first;  // the first run's result
  bool lost;    // a run failed, after which a card is of no more use to this process
} Trial;

static bool run_once(Trial *trial, Device *device, Extent extent, Error *error) {
  trial->lost = !device_run(device, trial->rig, trial->initial, extent, error);
  return !trial->lost;
}

static bool repeats_bits(Trial *trial, Device *device, const char *how, Error *error) {
  if (run_once(trial, device, trial->rig->extent, error) &&
      compare_bits(trial->rig, device->result, trial->first, trial->first, error))
    return true;
  return FAIL_IN(error, "%s", how);
}

static bool same_in_every_mode(Trial *trial, Device *device, int repeats, Error *error) {
  device->backend->launch_mode = LAUNCH_OVERLAPPED;
  if (!repeats_bits(trial, device, "overlapped", error)) return false;
  device->backend->launch_mode = LAUNCH_CAPTURED;
  for (int i = 0; i < repeats; i++)
    if (!repeats_bits(trial, device, i ? "replayed" : "captured", error)) return false;
  return true;
}

static bool same_with_fewer_rows(Trial *trial, Device *device, Error *error) {
  const Rig *rig = trial->rig;
  Extent fewer = rig->extent;
  while (rig->rows_stand_alone && (fewer.rows /= 3) > 0)
    if (!run_once(trial, device, fewer, error) ||
        !compare_bits(rig, device->result, trial->first, trial->initial, error))
      return FAIL_IN(error, "with %d rows", fewer.rows);
  return true;
}

static bool same_however_shared(Trial *trial, Device *device, Device *threaded, Error *error) {
  bool same = device_load(threaded, trial->rig, trial->initial, error) &&
              repeats_bits(trial, threaded, "threads", error);
  device_unload(threaded);
  return same && same_with_fewer_rows(trial, device, error);
}

// Without Hopper's instructions there is a wide kernel only for rounded inputs. Weights in groups
// never have those, and a reproducible run keeps them to the lean kernel.
static bool must_be_wide(const Rig *rig, const Op *op, int index) {
  if (op->kind != OP_LINEAR) return false;
  if (rig->grouped) return index == BEST;
  if (index != PORTABLE) return true;
  if (rig->weights == DTYPE_FP8) return suite.portable_fp8;
  return rig->weights == DTYPE_I8 && op->linear.norm.kind == NORM_LAYER &&
         op->linear.out.type != DTYPE_F32;
}

// A change to the rules that choose kernels must not leave one of them untested.
static bool reaches_kernel(Trial *trial, Device *device, const char *kernel, int launches,
                           Error *error) {
  Profile profile = {0};
  device->backend->profile = &profile;
  bool ran = run_once(trial, device, trial->rig->extent, error);
  device->backend->profile = NULL;
  for (int i = 0; i < profile.count; i++)
    if (strstr(profile.kernels[i].name, kernel)) launches -= (int)profile.kernels[i].launches;
  return ran && (launches <= 0 || FAIL(error, "an op took another kernel than %s", kernel));
}

static bool reaches_its_kernels(Trial *trial, int flags, int index, Error *error) {
  const Rig *rig = trial->rig;
  if (!suite.hopper || rig->type == DTYPE_F32) return true;
  int wide = 0, fused = 0;
  for (const Op *op = rig->ops; op < rig->ops + rig->op_count; op++) {
    wide += flags & CASE_WIDE && must_be_wide(rig, op, index);
    fused += flags & CASE_FUSED && index == BEST && !rig->grouped && op->kind == OP_LINEAR &&
             op->linear.residual;
  }
  Device *device = &suite.devices[index];
  return (!wide || reaches_kernel(trial, device, "(wide)", wide, error)) &&
         (!(flags & CASE_SPARSE) || index == PORTABLE || (rig->grouped && index != BEST) ||
          reaches_kernel(trial, device, "(sparse)", 1, error)) &&
         (!fused || reaches_kernel(trial, device, "(fused)", fused, error));
}

static bool try_device(Trial *trial, const Case *test, int index, Error *error) {
  const Rig *rig = trial->rig;
  Device *device = &suite.devices[index];
  device->backend->launch_mode = LAUNCH_PLAIN;
  if (!device_load(device, rig, trial->initial, error) ||
      !run_once(trial, device, rig->extent, error) ||
      !compare_with_reference(rig, device->result, &suite.margin, error))
    return false;
  memcpy(trial->first, device->result, rig->used);
  if (!suite.cuda) return same_however_shared(trial, device, &suite.threaded[index], error);
  if (!reaches_its_kernels(trial, test->flags, index, error) ||
      (index == REPRODUCIBLE && !same_with_fewer_rows(trial, device, error)))
    return false;
  if (rig->op_count == 1 && !is_sampled(trial->title, MODES_ONE_IN, 1)) return true;
  bool repeat =
      test->flags & CASE_REPEAT && index == 0 && rig->weights == DTYPE_F16 && !suite.small;
  return same_in_every_mode(trial, device, repeat ? REPEATS : 1, error);
}

// Returns false if the device is lost.
static bool run_case(const Variant *variant, const Case *test, const char *title) {
  static Rig rig;
  Progress *progress = suite.progress;
  (void)snprintf(progress->doing, sizeof progress->doing, "%s [reference]", title);
  double start = machine_seconds();
  rig_reset(&rig, variant->type, variant->weights, seed_of(test->name));
  rig.round_count = suite.devices[0].backend->calls->round_count;
  rig.grouped = variant->grouped;
  test->build(&rig, test->shape);
  if (rig.unsuited) return true;
  suite.cases_run++;
  if (test->flags & CASE_MIXED) rig.spare_rows = SPARE_ROWS;
  char *initial = memcpy(must_allocate(rig.used, 2), rig.arena, rig.used);
  for (int step = 0; step < rig.steps; step++) reference_run(&rig);
  suite.reference_seconds += machine_seconds() - start;
  bool wide_bytes = test->flags & (CASE_WIDE | CASE_MIXED) && dtype_is_8bit(variant->weights);
  bool on_all = !suite.cuda || wide_bytes || test->flags & CASE_HINTED ||
                is_sampled(title, PORTABLE_ONE_IN, 2);
  int devices = on_all ? suite.device_count : 1;
  Trial trial = {&rig, title, initial, initial + rig.used, false};
  Error previous = {0};
  for (int i = 0; i < devices && !trial.lost; i++) {
    Error error = {0};
    (void)snprintf(progress->doing, sizeof progress->doing, "%s [%s]", title, suite.names[i]);
    if (!suite.small) alarm(suite.cuda ? 20 : 300);
    bool passed = try_device(&trial, test, i, &error);
    alarm(0);
    *(passed ? &progress->passed : &progress->failed) += 1;
    if (!passed && strcmp(error.message, previous.message) != 0)
      printf("FAIL %s: %.360s\n", progress->doing, error.message);
    else if (!passed)
      printf("  and [%s]\n", suite.names[i]);
    previous = error;
    if (!trial.lost) device_unload(&suite.devices[i]);
  }
  free(initial);
  return !trial.lost;
}

static bool is_wanted(const Variant *variant, const Case *test, const char *title) {
  bool big = test->flags & CASE_BIG, small = test->flags & CASE_SMALL;
  if ((big && !suite.cuda) || (!small && suite.small)) return false;
  bool each = test->flags & CASE_EACH && variant->type == DTYPE_F16 && !variant->grouped;
  if (!each && !is_sampled(title, variant->one_in, 0)) return false;
  if (variant->weights != variant->type && !(test->flags & CASE_WEIGHTS)) return false;
  if (test->flags & CASE_TYPELESS && suite.cuda && variant != CUDA_VARIANTS) return false;
  for (char **filter = suite.filters; *filter; filter++)
    if (!strstr(title, *filter)) return false;
  return true;
}

static bool run_variant(const Variant *variant) {
  Progress *progress = suite.progress;
  double start = machine_seconds();
  suite.cases_run = 0;
  const char *groups = variant->grouped ? "-groups" : "";
  suite.margin = suite.reference_seconds = 0;
  for (; progress->index < suite.table.count; progress->index++) {
    const Case *test = &suite.table.cases[progress->index];
    char title[160];
    (void)snprintf(title, sizeof title, "%s/%s%s %s", dtype_name(variant->type),
                   dtype_name(variant->weights), groups, test->name);
    if (progress->index % suite.shards != suite.shard || !is_wanted(variant, test, title)) continue;
    Error error;
    progress->no_device = !open_devices(variant->type, &error);
    if (progress->no_device) printf("FAIL %s\n", error.message);
    if (progress->no_device) return false;
    if (variant->weights == DTYPE_FP8 && suite.cuda && !suite.fp8) {
      progress->skipped++;
      continue;
    }
    if (!run_case(variant, test, title)) return false;
  }
  if (suite.cases_run == 0) return true;
  printf("%s/%s%s: %d cases on", dtype_name(variant->type), dtype_name(variant->weights), groups,
         suite.cases_run);
  for (int i = 0; i < suite.device_count; i++) printf(" %s", suite.names[i]);
  printf(" in %.1f s (reference %.1f); passing errors reach %.2f of their limits\n",
         machine_seconds() - start, suite.reference_seconds, suite.margin);
  return true;
}

// Goes on from where `progress` stands. Returns whether it reached the end.
static bool run_rest(void) {
  const Variant *variants = suite.cuda ? CUDA_VARIANTS : CPU_VARIANTS;
  Progress *progress = suite.progress;
  for (; variants[progress->variant].type; progress->variant++, progress->index = 0)
    if (!run_variant(&variants[progress->variant])) return false;
  close_devices();
  return true;
}

static bool run_in_children(void) {
  Progress *progress = suite.progress;
  for (int restart = 0; restart <= MAX_RESTARTS && !progress->no_device; restart++) {
    pid_t child = fork();
    if (child == 0) exit(run_rest() ? EXIT_SUCCESS : EXIT_FAILURE);
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) != child) return false;
    if (status == 0) return true;
    if (WIFSIGNALED(status)) printf("FAIL %s: %s\n", progress->doing, strsignal(WTERMSIG(status)));
    // A sanitizer ends the child without a word from it.
    if (WIFSIGNALED(status) || progress->failed == 0) progress->failed++;
    progress->index++;
  }
  return false;
}

static bool variable_is(const char *name, const char *start) {
  const char *value = getenv(name);
  return value && strncmp(value, start, strlen(start)) == 0;
}

static bool read_shard(void) {
  char *text = getenv("XFRUN_SHARD");
  suite.shards = 1;
  if (!text) return true;
  suite.shard = (int)strtol(text, &text, 10) - 1;
  suite.shards = *text == '/' ? (int)strtol(text + 1, NULL, 10) : 0;
  return suite.shard >= 0 && suite.shard < suite.shards;
}

int main(int argc, char **argv) {
  (void)argc;
  (void)setvbuf(stdout, NULL, _IOLBF, 0);
  suite.cuda = variable_is("XFRUN_DEVICE", "cuda");
  suite.small = variable_is("XFRUN_SMALL", "1");
  suite.all = variable_is("XFRUN_ALL", "1");
  suite.filters = argv + 1;
  if (!read_shard()) return puts("XFRUN_SHARD must be like 2/6"), EXIT_FAILURE;
  // Most cases are small, and on a busy host OpenMP's threads would mostly wait for each other.
  omp_set_num_threads(suite.cuda ? divide_up(machine_threads(), 3) : 1);
  Progress *progress = suite.progress =
      mmap(NULL, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (progress == MAP_FAILED) return EXIT_FAILURE;
  add_row_cases(&suite.table);
  add_frame_cases(&suite.table);
  add_linear_cases(&suite.table);
  add_experts_cases(&suite.table);
  add_attention_cases(&suite.table);
  add_past_cases(&suite.table);
  add_search_cases(&suite.table);
  add_chain_cases(&suite.table);
  bool complete = suite.small ? run_rest() : run_in_children();
  printf("ops: %d passed, %d failed", progress->passed, progress->failed);
  if (progress->skipped) printf(", %d skipped because this card has no FP8", progress->skipped);
  printf("%s\n", complete ? "" : "; stopped early");
  return complete && progress->passed && !progress->failed ? EXIT_SUCCESS : EXIT_FAILURE;
}
