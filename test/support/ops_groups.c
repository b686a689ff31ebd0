#include "test/support/ops_groups.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/blocks.h"
#include "kernels/search_select.h"

typedef struct {
  DType type;
  int group;           // 0: the whole row
  bool half, offsets;  // the offsets are AWQ's: a whole number of levels
  const char *blocks;
  int unit_at, offset_at;  // the bytes of a block that are fp16 numbers; 0: it has no offsets
  float typical;           // the size of a weight, in its scale or unit
  float middle;            // the level that the offsets take away
} Form;

// The first is made by rounding, and may be left to the back end to round.
static const Form FORMS[] = {
    {DTYPE_I4, 32, .half = true},
    {DTYPE_I4, 32, .blocks = "q4_0", .typical = 4.6F},
    {DTYPE_I4, 256, .blocks = "q4_k", .offset_at = 2, .typical = 260, .middle = 7.5F},
    {DTYPE_I4, 128, .half = true, .typical = 4.6F},
    {DTYPE_I4, 128, .offsets = true, .typical = 5, .middle = 8},
    {DTYPE_I4, 64, .offsets = true, .typical = 5, .middle = 8},
    {DTYPE_I4, 0, .typical = 4.6F},
    {DTYPE_I8, 32, .blocks = "q8_0", .typical = 74},
    {DTYPE_I8, 32, .blocks = "q5_0", .typical = 9.2F},
    {DTYPE_I8, 32, .blocks = "q5_1", .offset_at = 2, .typical = 9.2F, .middle = 15.5F},
    {DTYPE_I8, 256, .blocks = "q5_k", .offset_at = 2, .typical = 530, .middle = 15.5F},
    {DTYPE_I8, 256, .blocks = "q6_k", .unit_at = 208, .typical = 1370},
    {DTYPE_I8, 128, .half = true, .typical = 74},
    {DTYPE_I8, 16, .offsets = true, .typical = 74},
    {DTYPE_FP8, 128, .typical = 100},
    {DTYPE_FP8, 32, .typical = 100},
};
enum { FORM_COUNT = sizeof FORMS / sizeof *FORMS };

static const Form *draw_form(Rig *rig, DType type, int inputs) {
  const Form *suited[FORM_COUNT];
  int count = 0;
  for (const Form *form = FORMS; form < FORMS + FORM_COUNT; form++)
    if (form->type == type && inputs % (form->group ? form->group : INT4_GROUP) == 0)
      suited[count++] = form;
  return count ? suited[rig_below(rig, count)] : NULL;
}

static void put_float(DType type, float value, const void *array, size_t index) {
  dtype_from_floats(type, &value, (char *)array + dtype_bytes(type, index), 1);
}

// Of either sign unless there are offsets, and exactly an fp16 number.
static float draw_scale(Rig *rig, const Form *form, int64_t inputs) {
  float scale = (float)(512 + rig_below(rig, 1024)) / 1024 / form->typical / sqrtf((float)inputs);
  uint16_t half = 0;
  dtype_from_floats(DTYPE_F16, &scale, &half, 1);
  dtype_to_floats(DTYPE_F16, &half, &scale, 1);
  return form->middle == 0 && rig_below(rig, 2) ? -scale : scale;
}

static void draw_scales(Rig *rig, const Form *form, Tensor *t) {
  int64_t count = t->rows * t->columns / (t->blocks ? t->blocks->columns : t->group);
  for (int64_t i = 0; i < count; i++) {
    float scale = draw_scale(rig, form, t->columns);
    if (t->blocks) {
      const char *block = (const char *)t->data + i * t->blocks->bytes;
      float offset = form->middle * (t->blocks->read_units ? scale : -scale);
      put_float(DTYPE_F16, scale, block + form->unit_at, 0);
      if (form->offset_at) put_float(DTYPE_F16, offset, block + form->offset_at, 0);
      continue;
    }
    put_float(form->half ? DTYPE_F16 : DTYPE_F32, scale, t->scales, (size_t)i);
    float zero = form->middle + (float)(rig_below(rig, 7) - 3);
    if (t->offsets) put_float(DTYPE_F32, -zero * scale, t->offsets, (size_t)i);
  }
}

static void draw_levels(Rig *rig, Tensor *t) {
  uint8_t *bytes = (uint8_t *)t->data;
  uint64_t key = (uint64_t)rig_below(rig, 1 << 30) << 32;
  for (size_t i = 0, size = tensor_bytes(t); i < size; i += sizeof key) {
    uint64_t word = scramble(key + i);
    memcpy(bytes + i, &word, sizeof word);
  }
  for (size_t i = 0; t->type == DTYPE_FP8 && i < tensor_bytes(t); i++)
    bytes[i] -= (bytes[i] & 0x7f) == 0x7f;  // not a NaN
}

static void round_rows(const Tensor *t, const float *from) {
  size_t count = (size_t)(t->rows * t->columns);
  uint8_t *levels = must_allocate(count, 1);
  float *scales = must_allocate(count / INT4_GROUP, sizeof *scales);
  dtype_quantize_int4(from, levels, scales, count);
  dtype_pack_int4(levels, (void *)t->data, count);
  dtype_from_floats(DTYPE_F16, scales, (void *)t->scales, count / INT4_GROUP);
  free(levels);
  free(scales);
}

// `room` has five bytes for each weight.
static Tensor draw_part(Rig *rig, const Form *form, int64_t rows, int inputs, char *room,
                        bool unrounded, float *values) {
  size_t count = (size_t)rows * inputs;
  Tensor t = {"weight", form->type, rows, inputs, room, .half_scales = form->half};
  t.group = form->group ? form->group : inputs;
  if (form->blocks) tensor_set_blocks(&t, block_format(form->blocks));
  if (!form->blocks) t.scales = room + (form == FORMS ? count / 2 : count + sizeof(uint64_t));
  if (form->offsets) t.offsets = room + 2 * count;
  Rows floats = {room + count, inputs, DTYPE_F32};
  if (form == FORMS) {
    rig_fill(rig, floats, (int)rows, inputs, 0, 1 / sqrtf((float)inputs));
    round_rows(&t, floats.data);
  } else {
    draw_levels(rig, &t);
    draw_scales(rig, form, &t);
  }
  tensor_read_rows(&t, 0, rows, values);
  return unrounded ? (Tensor){"weight", DTYPE_F32, rows, inputs, floats.data} : t;
}

bool rig_draw_groups(Rig *rig, RigMatrix *matrix) {
  int inputs = matrix->shape.inputs, count = matrix->part_count;
  int64_t rows = (int64_t)matrix->shape.outputs * (matrix->shape.gated ? 2 : 1);
  const Form *form = draw_form(rig, rig->weights, inputs);
  if (!form) return false;
  matrix->stored = must_allocate((size_t)rows * inputs, 5);
  bool unrounded = form == FORMS && rig_below(rig, 2);
  // As in a GGUF file, whose values may have more bits than the queries and keys above them.
  bool mixed = rig->weights == DTYPE_I8 && inputs % INT4_GROUP == 0 && rig_below(rig, 2);
  for (int i = 0; i < count; i++) {
    int64_t first = rows * i / count, end = rows * (i + 1) / count;
    const Form *own = mixed && i + 1 < count ? draw_form(rig, DTYPE_I4, inputs) : form;
    matrix->parts[i] =
        draw_part(rig, own, end - first, inputs, (char *)matrix->stored + 5 * first * inputs,
                  unrounded, matrix->values + first * inputs);
  }
  return true;
}
