// Times a large decoder's layer as a step runs it, without the wait for a whole model to load.
// A few sets of random weights take turns, so that none is found in L2. Each line of the input is
// one experiment, and its output gives microseconds for a layer, then for each of its kernels.
//
//   make build/time_layers
//   echo "llama-8b fp8 1,256,1024" | build/time_layers
//
// With INSTRUCTIONS=portable, kernels are chosen as for a card without Hopper's instructions.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/backend.h"

typedef struct {
  const char *name;
  int width, heads, key_heads, head_size, hidden, experts, chosen;
} Shape;

static const Shape SHAPES[] = {
    {"llama-8b", 4096, 32, 8, 128, 14336},      {"llama-1b", 2048, 32, 8, 64, 8192},
    {"gemma-4b", 2560, 8, 4, 256, 10240},       {"qwen3-30b-a3b", 2048, 32, 4, 128, 768, 128, 8},
    {"mixtral", 4096, 32, 8, 128, 14336, 8, 2}, {NULL}};

enum { SETS = 3, MOST_LAYERS = 12, MOST_ROWS = 8192, KEYS = 128, VALUES = 14336 * 4096 };
enum { BUFFER_BYTES = 256 << 20 };

typedef struct {
  Matrix *qkv, *out, *router, *up, *down;
} Layer;

static Error error;
static Backend *backend;
static const BackendCalls *calls;
static uint16_t *values;
static Layer sets[SETS];
static void *stream, *first_stream, *qkv, *mixed, *hidden, *cache, *scores;
static float *ones;
static int32_t *numbers, *lengths;

static void require(bool ok) {
  if (ok) return;
  printf("%s\n", error.message);
  exit(EXIT_FAILURE);
}

static void *allocate(size_t bytes) {
  void *memory = calls->allocate(backend, bytes, &error);
  require(memory);
  return memory;
}

static void *upload(const void *from, size_t bytes) {
  void *memory = allocate(bytes);
  require(calls->put(backend, memory, from, bytes, &error));
  return memory;
}

static void open_card(void) {
  backend = cuda_backend_create(
      &(BackendOptions){.type = DTYPE_BF16, .instructions = getenv("INSTRUCTIONS")}, &error);
  values = malloc(VALUES * sizeof *values);
  require(backend && values);
  calls = backend->calls;
  static int32_t counted[MOST_ROWS * KEYS];
  static float gains[MOST_ROWS];
#pragma omp parallel for
  for (unsigned i = 0; i < VALUES; i++) {
    unsigned hash = i * 2654435761U;
    hash = (hash ^ hash >> 15) * 0x846ca68bU >> 16;
    values[i] = (uint16_t)(0x3a80 + (hash & 0x81ff));  // of either sign, from 2^-10 to 2^-6
  }
  for (int i = 0; i < MOST_ROWS * KEYS; i++) counted[i] = i % (1 << 16);
  for (int i = 0; i < MOST_ROWS; i++) gains[i] = 1;
  numbers = upload(counted, sizeof counted), ones = upload(gains, sizeof gains);
  first_stream = upload(values, VALUES * sizeof *values), stream = allocate(BUFFER_BYTES);
  qkv = allocate(BUFFER_BYTES), mixed = allocate(BUFFER_BYTES), hidden = allocate(BUFFER_BYTES);
  cache = allocate(BUFFER_BYTES), scores = allocate(BUFFER_BYTES);
  lengths = allocate(MOST_ROWS * sizeof *lengths);
}

static Matrix *pack(int rows, int columns, bool gated, DType quantize, int experts) {
  Tensor tensor = {"random", DTYPE_BF16, rows, columns, values};
  const Tensor *parts[2 * MOST_EXPERTS];
  int count = (experts ? experts : 1) << gated;
  for (int i = 0; i < count; i++) parts[i] = &tensor;
  Matrix *matrix =
      calls->pack(backend, &(MatrixSource){parts, count, gated, quantize, experts}, &error);
  require(matrix);
  return matrix;
}

static void load(const Shape *s, DType quantize) {
  static const Shape *held;
  static DType held_type;
  if (s == held && quantize == held_type) return;
  held = s, held_type = quantize;
  for (Layer *l = sets; l < sets + SETS; l++) {
    Matrix *old[] = {l->qkv, l->out, l->router, l->up, l->down};
    for (int i = 0; i < 5; i++) calls->release_matrix(backend, old[i]);
    *l = (Layer){pack((s->heads + 2 * s->key_heads) * s->head_size, s->width, false, quantize, 0),
                 pack(s->width, s->heads * s->head_size, false, quantize, 0),
                 s->experts ? pack(s->experts, s->width, false, DTYPE_NONE, 0) : NULL,
                 pack(s->hidden, s->width, true, quantize, s->experts),
                 pack(s->width, s->hidden, false, quantize, s->experts)};
  }
}

static Op *add_layer(Op *op, const Shape *s, const Layer *l) {
  int queries = s->heads * s->head_size, keys = s->key_heads * s->head_size;
  Norm norm = {NORM_RMS, 1e-5F, ones};
  Rows x = {stream, s->width, DTYPE_F32}, q = {qkv, queries + 2 * keys, DTYPE_BF16}, k = q, v = q,
       attended = {mixed, queries, DTYPE_BF16}, units = {hidden, s->hidden, DTYPE_BF16},
       routed = {scores, (s->experts + 63) / 64 * 64, DTYPE_F32},
       old_keys = {cache, 2 * keys, DTYPE_BF16}, old_values = old_keys;
  k.data = (uint16_t *)qkv + queries, v.data = (uint16_t *)k.data + keys;
  old_values.data = (uint16_t *)cache + keys;
  *op++ = (Op){OP_LINEAR, "qkv", .linear = {x, norm, l->qkv, 1, .out = q, .transient = true}};
  *op++ = (Op){OP_ATTEND, "attend",
               .attend = {{s->heads, s->key_heads, s->head_size, 0.1F},
                          q,
                          k,
                          v,
                          attended,
                          .map = {numbers, 1},
                          .past = {old_keys, old_values, lengths, numbers, KEYS},
                          .transient = true}};
  *op++ = (Op){OP_LINEAR, "out",
               .linear = {attended, .weight = l->out, .scale = 1, .residual = true, .out = x}};
  if (s->experts) {
    *op++ = (Op){OP_LINEAR, "router", .linear = {x, norm, l->router, 1, .out = routed}};
    *op++ = (Op){OP_EXPERTS, "experts",
                 .experts = {x, norm, .scores = routed, s->chosen, true, l->up, l->down,
                             .activation = ACTIVATION_SILU}};
    return op;
  }
  *op++ =
      (Op){OP_LINEAR, "up",
           .linear = {x, norm, l->up, 1, NULL, ACTIVATION_SILU, .out = units, .transient = true}};
  *op++ = (Op){OP_LINEAR, "down",
               .linear = {units, .weight = l->down, .scale = 1, .residual = true, .out = x}};
  return op;
}

// Seconds on the card, by the time it returns.
static double run(Plan *plan, Extent extent) {
  double seconds = 0;
  uint64_t mark;
  backend->timer = &seconds;
  require(calls->copy(backend, stream, VALUES, first_stream, VALUES, 2, &error) &&
          calls->run(backend, plan, extent, &error) && calls->mark(backend, &mark, &error) &&
          calls->wait(backend, mark, &error));
  return seconds;
}

// Many rows get few keys, since it is their products that are to be timed.
static void measure(const Shape *s, int rows) {
  static int32_t counts[MOST_ROWS];
  static Profile profile;
  int layers = rows > 512 ? 2 * SETS : MOST_LAYERS, keys = rows > 16 ? 2 : KEYS;
  for (int i = 0; i < rows; i++) counts[i] = keys;
  require(calls->put(backend, lengths, counts, (size_t)rows * sizeof *counts, &error));
  Op ops[5 * MOST_LAYERS], *end = ops;
  for (int i = 0; i < layers; i++) end = add_layer(end, s, &sets[i % SETS]);
  Extent extent = {rows, rows, keys};
  Plan *plan = calls->compile(backend, ops, (int)(end - ops), extent, &error);
  require(plan);
  double least = run(plan, extent);
  for (int i = 0; i < 3; i++) {
    double seconds = run(plan, extent);
    if (seconds < least) least = seconds;
  }
  backend->profile = memset(&profile, 0, sizeof profile);
  run(plan, extent);
  backend->profile = NULL;
  printf("%5d %7.1f ", rows, 1e6 * least / layers);
  for (const KernelTime *k = profile.kernels; k < profile.kernels + profile.count; k++)
    printf(" %s %.1f", k->name, 1e6 * k->seconds / layers);
  printf("\n");
  calls->release_plan(backend, plan);
}

// "SHAPE WEIGHTS ROWS,ROWS..."
static void experiment(char *line) {
  printf("# %s", line);
  char *name = strtok(line, " \n"), *weights = strtok(NULL, " \n"), *counts = strtok(NULL, " \n");
  require(counts || FAIL(&error, "expected a shape, a type and counts of rows"));
  const Shape *shape = SHAPES;
  while (shape->name && strcmp(shape->name, name) != 0) shape++;
  require(shape->name || FAIL(&error, "there is no shape %s", name));
  DType type = dtype_from_name(weights);
  require(type == DTYPE_BF16 || dtype_is_quantized(type) ||
          FAIL(&error, "cannot time weights in %s", weights));
  load(shape, dtype_is_quantized(type) ? type : DTYPE_NONE);
  for (char *word = strtok(counts, ","); word; word = strtok(NULL, ",")) {
    long rows = strtol(word, NULL, 10);
    require((rows > 0 && rows <= MOST_ROWS) || FAIL(&error, "cannot time %s rows", word));
    measure(shape, (int)rows);
  }
}

int main(void) {
  (void)setvbuf(stdout, NULL, _IOLBF, 0);
  open_card();
  for (char line[256]; fgets(line, sizeof line, stdin);) experiment(line);
}
