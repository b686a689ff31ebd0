// Seeded properties of saving and loading: whatever a Model holds comes back from every container.
// The models are random in every member, so they are not ones that could run.
#include "base/blocks.h"
#include "weights/native/checksum.h"
#include "weights/save.h"
#include "weights/weight_file.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include <cmocka.h>

enum { ROUNDS = 30 };

static Error error;
static char folder[] = "/tmp/xfrun-test-XXXXXX";
static uint64_t seed;

#define MUST(call)                              \
  do {                                          \
    if (!(call)) fail_msg("%s", error.message); \
  } while (0)

static uint32_t draw(void) {
  seed = seed * 6364136223846793005U + 1442695040888963407U;
  return (uint32_t)(seed >> 32);
}

static int below(int limit) { return (int)((uint64_t)draw() * (uint32_t)limit >> 32); }

static void *random_bytes(Model *model, size_t size) {
  unsigned char *bytes = model_allocate(model, size, &error);
  for (size_t i = 0; i < size; i++) bytes[i] = (unsigned char)draw();
  return bytes;
}

static char *random_text(Model *model) {
  size_t length = (size_t)below(12);
  char *text = random_bytes(model, length + 1);
  text[length] = 0;
  return text;
}

// Any bits that are an integer and also a float other than NaN; often those of a default.
static void randomise_words(void *start, size_t size) {
  static const uint32_t COMMON[] = {0, 1, 50, 0x3f800000, 0x80000000};
  for (size_t at = 0; at < size; at += sizeof(uint32_t)) {
    uint32_t bits = below(2) ? COMMON[below(5)] : draw();
    if ((bits & 0x7f800000) == 0x7f800000) bits ^= 0x40000000;
    memcpy((char *)start + at, &bits, sizeof bits);
  }
}

// A flag is followed by padding up to the next word, which comparing bytes needs to be zero.
static void randomise_flag(bool *flag) {
  memset(flag, 0, sizeof(uint32_t));
  *flag = below(2);
}

// The list's pointer makes for padding around the speech and at the description's end.
static void randomise_speech(Model *model) {
  ModelSpec *spec = &model->spec;
  SpeechSpec *speech = &spec->speech;
  char *after_image = (char *)(&spec->image + 1), *after_last = (char *)(&spec->dequantize + 1);
  memset(after_image, 0, (size_t)((char *)speech - after_image));
  memset(after_last, 0, (size_t)((char *)(spec + 1) - after_last));
  memset(&speech->translates, 0, (size_t)((char *)(speech + 1) - (char *)&speech->translates));
  speech->translates = below(2);
  speech->alignment_heads.count = below(5);
  speech->alignment_heads.ids = random_bytes(model, 4 * sizeof(int32_t));
}

// A new member is covered without being named here, unless it is a flag or an enumeration.
static void randomise_spec(ModelSpec *spec) {
  randomise_words(spec, sizeof *spec);
  spec->encoder.input = (InputKind)below(INPUT_FRAMES + 1);
  spec->decoder.input = INPUT_TOKENS;
  spec->norm = (NormKind)below(NORM_RMS + 1);
  spec->activation = (Activation)below(ACTIVATION_TANH + 1);
  spec->head_activation = (Activation)below(ACTIVATION_TANH + 1);
  spec->head = (HeadKind)below(HEAD_CRF + 1);
  spec->pooling = (Pooling)below(POOL_MAX + 1);
  randomise_flag(&spec->post_norm);
  randomise_flag(&spec->attention_scale_by_layer);
  randomise_flag(&spec->norm_after_rotation);
  randomise_flag(&spec->encoder.chosen_sum_to_one);
  randomise_flag(&spec->decoder.chosen_sum_to_one);
  spec->languages = (LanguageRows)below(LANGUAGES_TARGET_LEADS + 1);
  randomise_flag(&spec->normalize);
  randomise_flag(&spec->regression);
  randomise_flag(&spec->head_reads_mean);
  spec->multi_label = below(2);
  spec->causal_encoder = below(2);
  spec->image.filter = (ImageFilter)below(FILTER_LANCZOS + 1);
  for (int i = 0; i < MAX_DENSE - 1; i++)
    spec->later_activations[i] = (Activation)below(ACTIVATION_TANH + 1);
  spec->ctc.norm = (FrontNorm)below(FRONT_NORM_CHANNELS + 1);
  spec->ctc.front_activation = (Activation)below(ACTIVATION_TANH + 1);
  spec->ctc.layer_activation = (Activation)below(ACTIVATION_TANH + 1);
  randomise_flag(&spec->ctc.normalizes);
  spec->ctc.causal = below(2);
  spec->ctc.streams = below(2);
  randomise_flag(&spec->truncates_left);
  spec->overflows_fp16 = below(2);
  spec->dequantize = below(2);
}

static void randomise_setting(Model *model, const Setting *row, void *member) {
  int count = below(4);
  void *words = random_bytes(model, (size_t)count * sizeof(int32_t));
  int choices = 0;
  while (row->words && row->words[choices]) choices++;
  const char *text = random_text(model);
  switch (row->type) {
  case SETTING_FLAG: *(bool *)member = below(2); break;
  case SETTING_WORD: *(int *)member = below(choices); break;
  case SETTING_TEXT: *(const char **)member = count && *text ? text : NULL; break;
  case SETTING_TEXTS: *(Strings *)member = (Strings){"a b\n%41\0\xC3\xA9", count ? 11 : 0}; break;
  case SETTING_IDS:
  case SETTING_SEQUENCES: *(IdList *)member = (IdList){words, count}; break;
  case SETTING_REALS:
    randomise_words(words, (size_t)count * sizeof(float));
    *(Reals *)member = (Reals){words, count};
    break;
  default: randomise_words(member, sizeof(int32_t));
  }
}

// All that a checkpoint can set must be stored.
static void randomise_search(Model *model, Settings *search) {
  for (const Setting *row = SETTINGS; row < SETTINGS + SETTING_COUNT; row++) {
    assert_true(row->stored || !row->checkpoint);
    if (row->stored) randomise_setting(model, row, setting_member(row, search));
  }
}

static void choose_groups(Tensor *t) {
  static const char *const BLOCKS[] = {"q8_0", "q4_0", "q5_0", "q5_1", "q4_k", "q5_k", "q6_k"};
  t->columns = (int64_t)WIDEST_BLOCK * (1 + below(3));
  if (below(2)) {
    tensor_set_blocks(t, block_format(BLOCKS[below(7)]));
    return;
  }
  t->type = (DType)(DTYPE_I8 + below(3));
  t->group = INT4_GROUP << below(4);
  t->half_scales = below(2);
}

static void add_random_tensor(Model *model, int number) {
  char name[32];
  snprintf(name, sizeof name, "t%d.weight", number);
  Tensor t = {.name = name, .type = (DType)(1 + below(DTYPE_FP8)), .rows = 1 + below(9)};
  // Now and then one that is checked in several chunks.
  t.columns = 1 + below(below(60) ? 70 : 600000);
  if (below(3) == 0) choose_groups(&t);
  t.data = random_bytes(model, tensor_bytes(&t));
  if (tensor_scale_bytes(&t)) t.scales = random_bytes(model, tensor_scale_bytes(&t));
  if (t.group && t.scales && below(2)) t.offsets = random_bytes(model, tensor_scale_bytes(&t));
  MUST(model_add_tensor(model, t, &error));
}

static Model *random_model(void) {
  Model *model = model_create(&error);
  model->family = random_text(model);
  randomise_spec(&model->spec);
  randomise_speech(model);
  randomise_search(model, &model->search);
  for (int i = below(13); i > 0; i--) MUST(model_add_label(model, random_text(model), &error));
  for (int i = below(3) * below(7); i > 0; i--) {
    Preset preset = {.name = random_text(model), .prefix = random_text(model)};
    randomise_search(model, &preset.search);
    MUST(model_add_preset(model, preset, &error));
  }
  for (int i = below(4); i > 0; i--) {
    size_t size = (size_t)below(3) * (size_t)below(300);
    const char name[] = {(char)('a' + i), 0};
    MUST(model_add_asset(model, (Asset){name, random_bytes(model, size), size}, &error));
  }
  for (int i = below(12); i >= 0; i--) add_random_tensor(model, i);
  return model;
}

static void assert_same_search(const Settings *a, const Settings *b) {
  for (const Setting *row = SETTINGS; row < SETTINGS + SETTING_COUNT; row++) {
    const void *x = setting_member(row, a), *y = setting_member(row, b);
    if (row->type == SETTING_TEXT) {
      const char *left = *(const char *const *)x, *right = *(const char *const *)y;
      assert_string_equal(left ? left : "", right ? right : "");
    } else if (setting_size(row) == sizeof(IdList)) {  // every list is laid out like this one
      IdList left, right;
      memcpy(&left, x, sizeof left);
      memcpy(&right, y, sizeof right);
      size_t bytes = (size_t)left.count * (row->type == SETTING_TEXTS ? 1 : sizeof(int32_t));
      assert_int_equal(left.count, right.count);
      if (bytes) assert_memory_equal(left.ids, right.ids, bytes);
    } else {
      assert_memory_equal(x, y, setting_size(row));
    }
  }
}

static void assert_same_description(const Model *a, const Model *b) {
  assert_string_equal(a->family, b->family);
  static ModelSpec other;
  memcpy(&other, &b->spec, sizeof other);
  IdList heads = a->spec.speech.alignment_heads;
  other.speech.alignment_heads.ids = heads.ids;
  assert_memory_equal(&a->spec, &other, sizeof other);
  for (int i = 0; i < heads.count; i++)
    assert_int_equal(heads.ids[i], b->spec.speech.alignment_heads.ids[i]);
  assert_same_search(&a->search, &b->search);
  assert_int_equal(a->label_count, b->label_count);
  for (int i = 0; i < a->label_count; i++) assert_string_equal(a->labels[i], b->labels[i]);
  assert_int_equal(a->preset_count, b->preset_count);
  for (int i = 0; i < a->preset_count; i++) {
    assert_string_equal(a->presets[i].name, b->presets[i].name);
    assert_string_equal(a->presets[i].prefix, b->presets[i].prefix);
    assert_same_search(&a->presets[i].search, &b->presets[i].search);
  }
}

static void assert_same_data(const Model *a, const Model *b) {
  assert_int_equal(a->asset_count, b->asset_count);
  for (const Asset *x = a->assets; x && x < a->assets + a->asset_count; x++) {
    const Asset *y = model_asset(b, x->name);
    assert_true(y && y->size == x->size && memcmp(x->data, y->data, x->size) == 0);
  }
  assert_int_equal(a->tensor_count, b->tensor_count);
  for (const Tensor *x = a->tensors; x < a->tensors + a->tensor_count; x++) {
    const Tensor *y = model_tensor(b, "%s", x->name);
    assert_true(y && y->type == x->type && y->rows == x->rows && y->columns == x->columns &&
                !y->scales == !x->scales && memcmp(x->data, y->data, tensor_bytes(x)) == 0 &&
                (!x->scales || memcmp(x->scales, y->scales, tensor_scale_bytes(x)) == 0));
    assert_true(y && y->group == x->group && y->half_scales == x->half_scales &&
                y->blocks == x->blocks && !y->offsets == !x->offsets &&
                (!x->offsets || memcmp(x->offsets, y->offsets, tensor_scale_bytes(x)) == 0));
  }
}

static Model *save_and_load(const Model *model, DType type) {
  static const char *const ENDINGS[] = {"pb", "pb.gz", "h5"};
  static int turn;
  char path[64];
  snprintf(path, sizeof path, "%s/model.%s", folder, ENDINGS[turn++ % 3]);
  MUST(model_save(model, path, &(SaveOptions){.type = type}, &error));
  Model *loaded = model_create(&error);
  MUST(weight_file_read(loaded, path, &error));
  unlink(path);
  return loaded;
}

static void every_container_keeps_everything(void **state) {
  (void)state;
  for (int round = 0; round < ROUNDS; round++) {
    seed = (uint64_t)round;
    Model *model = random_model();
    for (int container = 0; container < 3; container++) {
      Model *loaded = save_and_load(model, DTYPE_NONE);
      assert_same_description(model, loaded);
      assert_same_data(model, loaded);
      model_destroy(loaded);
    }
    model_destroy(model);
  }
}

// Widening to fp32 loses nothing, so narrowing again gives back the same values.
static void narrowing_is_stable(void **state) {
  (void)state;
  for (int round = 0; round < ROUNDS; round++) {
    seed = (uint64_t)round;
    DType type = (DType)(DTYPE_F16 + round % 4);
    float values[5][37];
    for (int i = 0; i < 5 * 37; i++)
      values[i / 37][i % 37] = ldexpf((float)(below(2001) - 1000), -below(12) - i / 37);
    Model *model = model_create(&error);
    model->family = "any";
    MUST(model_add_tensor(model, (Tensor){"x.weight", DTYPE_F32, 5, 37, values, NULL, false},
                          &error));
    Model *narrow = save_and_load(model, type), *wide = save_and_load(narrow, DTYPE_F32);
    Model *again = save_and_load(wide, type);
    assert_true(narrow->tensors->type == type && wide->tensors->type == DTYPE_F32);
    assert_memory_equal(narrow->tensors->data, again->tensors->data, tensor_bytes(again->tensors));
    Model *all[] = {model, narrow, wide, again};
    for (int i = 0; i < 4; i++) model_destroy(all[i]);
  }
}

static void the_checksum_is_zlibs(void **state) {
  (void)state;
  Model *model = model_create(&error);
  const Bytef *bytes = random_bytes(model, 1000);
  for (size_t size = 0; size < 900; size++)
    assert_int_equal(checksum_of(bytes + size % 17, size), crc32_z(0, bytes + size % 17, size));
  model_destroy(model);
}

int main(void) {
  if (!mkdtemp(folder)) return 1;
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_container_keeps_everything),
                                     cmocka_unit_test(narrowing_is_stable),
                                     cmocka_unit_test(the_checksum_is_zlibs)};
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  rmdir(folder);
  return failures;
}
