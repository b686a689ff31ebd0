#include "tasks/picture.h"

#include "media/patches.h"

#include <stdlib.h>

bool picture_check(Job *job, Error *error) {
  const Wishes *wishes = &job->wishes;
  job->reads_files = job->model->spec.image.patch > 0;
  bool for_text = wishes->ids || wishes->prefix || wishes->max_input_tokens || wishes->long_lines;
  return !job->reads_files || !for_text ||
         FAIL_USAGE(error,
                    "this model takes images, and no `ids`, `prefix`, `max_input_tokens` or "
                    "`long_lines`");
}

static bool prepare(const Job *job, MediaSource source, uint8_t **pixels, Error *error) {
  const ImageSpec *spec = &job->model->spec.image;
  Image image = {0};
  *pixels = malloc((size_t)image_patch_count(spec) * (size_t)image_patch_bytes(spec));
  bool ok = (*pixels || FAIL_MEMORY(error)) &&
            image_read(source, job->wishes.raw ? ALPHA_IGNORED : ALPHA_ON_WHITE, &image, error) &&
            patches_cut(spec, &image, *pixels, error);
  free(image.pixels);
  return ok;
}

bool picture_read(Task *task, const Input *input, Tokens *tokens, uint8_t **pixels, Error *error) {
  const Job *job = task->job;
  task->usage.blank = input_is_blank(input);
  if (task->usage.blank) return true;
  if (input->samples) return FAIL_USAGE(error, "this model takes an image, not \"samples\"");
  bool ok = prepare(job, input->source, pixels, error);
  for (int i = 0; ok && i < job->model->spec.encoder.max_positions; i++)
    ok = tokens_append(tokens, i ? TOKEN_PATCH : TOKEN_CLASS, error);
  return ok;
}
