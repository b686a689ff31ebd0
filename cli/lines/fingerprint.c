#include "cli/lines/fingerprint.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

// Reading all of a large model again would delay every start. Training changes every part of a
// matrix, so evenly spaced slices tell checkpoints apart; a small tensor is covered whole.
enum { SLICES = 64, SLICE_BYTES = 4096 };

static uLong add(uLong sum, const void *data, size_t size) {
  return size ? crc32_z(sum, data, size) : sum;
}

static uLong add_text(uLong sum, const char *text) {
  return text ? add(sum, text, strlen(text) + 1) : sum;
}

static uLong add_ids(uLong sum, IdList list) {
  return add(add(sum, &list.count, sizeof list.count), list.ids,
             (size_t)list.count * sizeof *list.ids);
}

static uLong sum_tensor(const Tensor *tensor) {
  uLong sum = add_text(0, tensor->name);
  size_t size = tensor_bytes(tensor);
  if (size <= (size_t)SLICES * SLICE_BYTES) return add(sum, tensor->data, size);
  for (size_t i = 0; i < SLICES; i++) {
    sum = add(sum, (const char *)tensor->data + i * (size / SLICES), SLICE_BYTES);
    // The system may map megabytes around each slice, which would add to peak memory.
    if (i % 8 == 7) tensor_evict(tensor);
  }
  return sum;
}

// Field by field, because a struct's padding holds anything.
static uLong add_search(uLong sum, const SearchSettings *s) {
  const double numbers[] = {s->beams,
                            s->beam_rule,
                            s->length_penalty,
                            s->early_stopping,
                            s->diversity_penalty,
                            s->min_tokens,
                            s->max_tokens,
                            s->min_length,
                            s->max_length,
                            s->extra_length,
                            s->no_repeat_ngram,
                            s->repetition_penalty,
                            s->renormalize,
                            s->sample,
                            s->top_k,
                            s->top_p,
                            s->temperature,
                            s->start_id,
                            s->forced_first_id};
  const IdList lists[] = {s->end_ids, s->forced_last_ids, s->suppressed_ids,
                          s->first_suppressed_ids, s->banned};
  for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) sum = add_ids(sum, lists[i]);
  return add(sum, numbers, sizeof numbers);
}

static uLong add_spec(uLong sum, const ModelSpec *s) {
  const double numbers[] = {s->norm,
                            s->norm_epsilon,
                            s->post_norm,
                            s->activation,
                            s->attention_scale_by_layer,
                            s->output_scale,
                            s->relative_max_distance,
                            s->rotary_scale,
                            s->head,
                            s->head_activation,
                            s->pooling,
                            s->normalize,
                            s->max_input_tokens};
  sum = add(add(sum, &s->encoder, sizeof s->encoder), &s->decoder, sizeof s->decoder);
  return add(sum, numbers, sizeof numbers);
}

// Tensors and assets are summed, since their order differs between the formats of one model.
static uLong sum_model(const Model *model) {
  uLong sum = add_search(add_spec(0, &model->spec), &model->search);
  for (int i = 0; i < model->task_count; i++)
    sum = add_search(add_text(sum, model->tasks[i].prefix), &model->tasks[i].search);
  for (int i = 0; i < model->label_count; i++) sum = add_text(sum, model->labels[i]);
  for (int i = 0; i < model->tensor_count; i++) sum += sum_tensor(&model->tensors[i]);
  for (int i = 0; i < model->asset_count; i++)
    sum += add(0, model->assets[i].data, model->assets[i].size);
  return sum;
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

char *fingerprint_run(const Work *work, const Source *input, const Source *target,
                      const char *precision, Error *error) {
  char *text = NULL;
  size_t size;
  FILE *out = open_memstream(&text, &size);
  if (!out) return (void)FAIL_MEMORY(error), NULL;
  const Options *options = work->options;
  print_sum(out, options->command, "the ", "command");
  print_sum(out, add(input->checksum, &input->total, sizeof input->total), "the ", "input");
  print_sum(out, target->checksum, "the ", "target");
  print_sum(out, sum_model(work->model), "the ", "model");
  print_sum(out, add_text(0, precision), "the ", "precision");
  print_sum(out, work->input_format, "the ", "input format");
  print_sum(out, work->output_format, "the ", "output format");
  for (int i = 0; i < OPTION_COUNT; i++) {
    const Option *option = &OPTIONS[i];
    if (!option_applies(option, options->command) || may_differ(option)) continue;
    const void *field = (const char *)options + option->offset;
    print_sum(out, options->given[i] ? sum_value(option, field) : 0, "--", option->name);
  }
  bool failed = ferror(out);
  if (fclose(out) == 0 && !failed) return text;
  free(text);
  return (void)FAIL_MEMORY(error), NULL;
}
