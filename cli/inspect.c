// xfrun inspect: a summary of a model, then its description as the weight file stores it.
#include "cli/commands.h"
#include "cli/setup.h"
#include "text/language.h"
#include "weights/native/description.h"
#include "weights/native/tensor_type.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Values come from the file, so control characters are spelt out.
static void print_line(const char *name, const char *value) {
  printf("%s: ", name);
  for (const unsigned char *c = (const unsigned char *)value; *c; c++) {
    if (*c < ' ' || *c == 0x7f || *c == '\\')
      printf("\\x%02x", *c);
    else
      putchar(*c);
  }
  putchar('\n');
}

static const char *kind_of(const ModelSpec *spec) {
  if (spec->decoder.vocabulary) return stack_exists(&spec->encoder) ? "encoder-decoder" : "decoder";
  return "encoder";
}

static void print_sizes(const Model *model) {
  int64_t counts[DTYPE_I4 + 1] = {0}, total = 0;
  size_t bytes = 0;
  for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++) {
    counts[t->type] += t->rows * t->columns;
    total += t->rows * t->columns;
    bytes += tensor_bytes(t) + tensor_scale_bytes(t) * (t->offsets ? 2 : 1);
  }
  printf("parameters: %" PRId64 "\nweights: %zu bytes in %d tensors", total, bytes,
         model->tensor_count);
  for (DType type = DTYPE_F32; type <= DTYPE_I4; type++)
    if (counts[type])
      printf(", %.1f%% %s", 100.0 * (double)counts[type] / (double)total, dtype_name(type));
  putchar('\n');
}

static bool print_text_side(const Model *model, Error *error) {
  Tokenizer *tokenizer = NULL;
  if (tokenizer_present(model)) {
    tokenizer = tokenizer_open(model, error);
    if (!tokenizer) return false;
    printf("tokenizer: %s, %d tokens\n", tokenizer_kind(tokenizer), tokenizer_size(tokenizer));
  } else {
    puts("tokenizer: none");
  }
  Text languages = {0};
  bool ok = language_describe(model, tokenizer, &languages, error);
  if (ok && languages.length) print_line("languages", languages.bytes);
  free(languages.bytes);
  if (tokenizer) tokenizer_close(tokenizer);
  return ok;
}

static bool print_field(void *context, Field field, Error *error) {
  (void)context;
  (void)error;
  if (strcmp(field.name, "family") != 0) print_line(field.name, field.value);
  return true;
}

static void print_contents(const Model *model) {
  putchar('\n');
  for (int i = 0; i < model->asset_count; i++)
    printf("asset %s: %zu bytes\n", model->assets[i].name, model->assets[i].size);
  for (const Tensor *t = model->tensors; t < model->tensors + model->tensor_count; t++)
    printf("tensor %s: %s [%" PRId64 ", %" PRId64 "]\n", t->name, tensor_type_name(t).text, t->rows,
           t->columns);
}

static bool print_model(const Model *model, bool verbose, Error *error) {
  print_line("format", model->format);
  print_line("family", model->family);
  print_line("kind", kind_of(&model->spec));
  print_sizes(model);
  if (!print_text_side(model, error)) return false;
  putchar('\n');
  if (!description_write(model, print_field, NULL, error)) return false;
  if (verbose) print_contents(model);
  return true;
}

ExitStatus command_inspect(const Options *options) {
  Error error = {0};
  Setup setup;
  bool ok = setup_begin(&setup, options, &error) && setup_load(&setup, &error) &&
            print_model(setup.model, options->verbose, &error);
  setup_end(&setup);
  return ok ? EXIT_DONE : report_error(&error);
}
