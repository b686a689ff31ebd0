// The random-weight shapes: their sizes against the published models', and their values.
#include "weights/shapes.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

static Model *create(const char *name, DType type, int threads) {
  Error error = {0};
  Model *model = shape_create(name, &(ShapeOptions){type, threads}, &error);
  if (!model) fail_msg("%s: %s", name, error.message);
  return model;
}

static int64_t count_values(const Model *model) {
  int64_t count = 0;
  for (int i = 0; i < model->tensor_count; i++)
    count += model->tensors[i].rows * model->tensors[i].columns;
  return count;
}

// The first number of each is the published checkpoint's count of parameters.
static void sizes_are_the_published_ones(void **state) {
  (void)state;
  static const struct {
    const char *name;
    int64_t values;
  } SIZES[] = {
      {"gpt2", 124439808},
      {"t5-base", 222903552},
      {"vit-base", 86389248 - 768 * 768 - 768},          // without the pooler
      {"bart-base", 139420416 + 50265},                  // with the bias of the logits
      {"bert-base", 109482240 - 768 * 768 - 768 - 768},  // without the pooler and token type 1
  };
  for (size_t i = 0; i < sizeof SIZES / sizeof *SIZES; i++) {
    Model *model = create(SIZES[i].name, DTYPE_BF16, 0);
    assert_int_equal(count_values(model), SIZES[i].values);
    model_destroy(model);
  }
}

static void llama_has_its_published_size(void **state) {
  (void)state;
  if ((double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE) < 12e9) skip();
  Model *model = create("llama-1b", DTYPE_BF16, 0);
  assert_int_equal(count_values(model), 1235814400 + 32);  // with the rotary frequencies
  model_destroy(model);
  model = create("llama-8b", DTYPE_BF16, 0);
  assert_int_equal(count_values(model), 8030261248 + 64);
  assert_memory_not_equal(model_tensor(model, "decoder.0.ff.up.weight")->data,
                          model_tensor(model, "decoder.1.ff.up.weight")->data, 64);
  model_destroy(model);
}

static void recent_decoders_have_their_published_sizes(void **state) {
  (void)state;
  if ((double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE) < 12e9) skip();
  Model *model = create("gemma-4b", DTYPE_BF16, 0);
  assert_int_equal(count_values(model), 3880263168 + 256);  // the text model, with two rotations
  model_destroy(model);
  model = create("qwen3-30b-a3b", DTYPE_BF16, 0);
  assert_int_equal(count_values(model), 30532122624 + 64);
  model_destroy(model);
}

static void values_depend_on_neither_threads_nor_type(void **state) {
  (void)state;
  Model *wide = create("transformer-base", DTYPE_F32, 1);
  Model *narrow = create("transformer-base", DTYPE_F16, 3);
  const Tensor *exact = model_tensor(wide, "decoder.5.ff.down.weight");
  const Tensor *rounded = model_tensor(narrow, "decoder.5.ff.down.weight");
  size_t count = (size_t)(exact->rows * exact->columns);
  uint16_t *halves = malloc(count * sizeof *halves);
  assert_non_null(halves);
  dtype_from_floats(DTYPE_F16, exact->data, halves, count);
  assert_memory_equal(halves, rounded->data, count * sizeof *halves);
  assert_memory_not_equal(halves, halves + count / 2, count);
  assert_memory_not_equal(halves, model_tensor(narrow, "decoder.4.ff.down.weight")->data, count);

  double sum = 0, squares = 0;
  for (const float *value = exact->data; value < (const float *)exact->data + count; value++) {
    sum += *value;
    squares += (double)*value * *value;
  }
  assert_true(fabs(sum / (double)count) < 1e-4);
  // Each of the six layers adds a sixth of the variance.
  assert_true(fabs(6 * squares / (double)exact->rows - 1) < 0.1);
  free(halves);
  model_destroy(wide);
  model_destroy(narrow);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(sizes_are_the_published_ones),
                                     cmocka_unit_test(llama_has_its_published_size),
                                     cmocka_unit_test(recent_decoders_have_their_published_sizes),
                                     cmocka_unit_test(values_depend_on_neither_threads_nor_type)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
