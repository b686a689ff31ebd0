#include "cli/lines/fingerprint.h"

#include "base/printing.h"
#include "cli/help.h"
#include "weights/native/description.h"
#include "weights/native/record.h"

#include <stdio.h>
#include <string.h>
#include <zlib.h>

static uLong add(uLong sum, const void *data, size_t size) {
  return size ? crc32_z(sum, data, size) : sum;
}

static uLong add_text(uLong sum, const char *text) {
  return text ? add(sum, text, strlen(text) + 1) : sum;
}

static bool add_field(void *context, Field field, Error *error) {
  (void)error;
  uLong *sum = context;
  *sum = add_text(add_text(*sum, field.name), field.value);
  return true;
}

// Covers all that a weight file would hold. Tensors and assets are summed, since their order
// differs between the formats of one model.
static bool sum_model(const Model *model, uLong *sum, Error *error) {
  *sum = 0;
  if (!description_write(model, add_field, sum, error)) return false;
  for (int i = 0; i < model->asset_count; i++)
    *sum += add(add_text(0, model->assets[i].name), model->assets[i].data, model->assets[i].size);
  for (int i = 0; i < model->tensor_count; i++) {
    Record record = {.kind = RECORD_TENSOR, .content = model->tensors[i]};
    if (!records_checksum(&record, 1, &record.checksum, error)) return false;
    *sum += record.checksum;
  }
  return true;
}

static uLong sum_value(const Option *option, const void *field) {
  const TextList *list = field;
  uLong sum = 1;
  switch (option->kind) {
  case VALUE_TEXT:
  case VALUE_CHOICE: return add_text(sum, *(const char *const *)field);
  case VALUE_TEXTS:
    for (int i = 0; i < list->count; i++) sum = add_text(sum, list->values[i]);
    return sum;
  case VALUE_INTEGER: return add(sum, field, sizeof(int));
  case VALUE_REAL: return add(sum, field, sizeof(float));
  case VALUE_SEED: return add(sum, field, sizeof(uint64_t));
  case VALUE_SHARD: return add(sum, field, sizeof(Shard));
  default: return sum;
  }
}

// Files count by their contents and precision by its outcome. The rest of these only change speed.
static bool may_differ(const Option *option) {
  static const char *const names[] = {"batch", "fixed-batches", "resume", "format", "input-format"};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++)
    if (!strcmp(option->name, names[i])) return true;
  return option->kind == VALUE_PATH || !strcmp(option->group, "Device") ||
         !strcmp(option->group, "General");
}

static void print_sum(FILE *out, uLong sum, const char *lead, const char *name) {
  fprintf(out, "%08x %s%s\n", (unsigned)sum, lead, name);
}

bool fingerprint_run(const Work *work, const Source *input, const Source *target,
                     const char *precision, Text *text, Error *error) {
  uLong model;
  FILE *out = sum_model(work->model, &model, error) ? printing_begin(text, error) : NULL;
  if (!out) return false;
  const Options *options = work->options;
  print_sum(out, add_text(0, XFRUN_VERSION), "the ", "version of xfrun");
  print_sum(out, options->command, "the ", "command");
  print_sum(out, add(input->checksum, &input->total, sizeof input->total), "the ", "input");
  print_sum(out, target->checksum, "the ", "target");
  print_sum(out, model, "the ", "model");
  print_sum(out, add_text(0, precision), "the ", "precision");
  print_sum(out, work->input_format, "the ", "input format");
  print_sum(out, work->output_format, "the ", "output format");
  for (int i = 0; i < OPTION_COUNT; i++) {
    const Option *option = &OPTIONS[i];
    if (!option_applies(option, options->command) || may_differ(option)) continue;
    const void *field = (const char *)options + option->offset;
    print_sum(out, options->given[i] ? sum_value(option, field) : 0, "--", option->name);
  }
  return printing_end(out, error);
}
