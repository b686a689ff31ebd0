#include "tasks/translation.h"

#include "text/language.h"

#include <stdlib.h>
#include <sys/param.h>

// A sentence under way takes a kilobyte, so those of a very long text go a wave at a time.
enum { WAVE = 4096 };
// Each sentence draws from its own stream, numbered above any line.
enum { STREAM_SHIFT = 40 };

static void free_parts(Translation *translation) {
  for (int i = 0; i < translation->part_count; i++) part_free(&translation->parts[i]);
  free(translation->parts);
  translation->parts = NULL;
  translation->part_count = 0;
}

static bool begin_wave(Translation *translation, Error *error) {
  Source *source = &translation->source;
  const char *prefix = source->task->job->settings.target_prefix;
  int count = MIN(source->passage.sentence_count - translation->begun, WAVE);
  if (!count) return true;
  translation->parts = calloc((size_t)count, sizeof(Part));
  if (!translation->parts) return FAIL_MEMORY(error);
  for (int i = 0; i < count; i++) {
    int index = translation->begun++;
    translation->parts[translation->part_count++] =
        (Part){.source = source,
               .sentence = source->passage.sentences[index],
               .stream = source->task->stream + ((uint64_t)index << STREAM_SHIFT),
               .prefixed = index == 0 && prefix && *prefix};
    if (!part_begin(&translation->parts[i], error)) return false;
  }
  return true;
}

static bool end_wave(Translation *translation, Error *error) {
  int ranks = translation->source.task->job->settings.n_best;
  if (!translation->outcomes) translation->outcomes = calloc((size_t)ranks, sizeof(Outcome));
  bool ok = translation->outcomes || FAIL_MEMORY(error);
  for (int i = 0; ok && i < translation->part_count; i++)
    ok = part_settle(&translation->parts[i], &translation->ranks, error);
  size_t start = translation->done;
  for (int rank = 0; ok && rank < ranks; rank++) {
    translation->done = start;
    for (int i = 0; ok && i < translation->part_count; i++)
      ok = part_join(&translation->parts[i], rank, &translation->done, &translation->outcomes[rank],
                     error);
  }
  free_parts(translation);
  return ok;
}

static bool open_text(Translation *translation, Slice text, const Protector *protector,
                      const ProtectedList *given, Error *error) {
  Source *source = &translation->source;
  const char *prefix = source->task->job->settings.target_prefix;
  // A prefix says how the whole begins, and could be that of any sentence's translation.
  Cutting cutting =
      prefix && *prefix && !source->task->job->wishes.split_sentences ? CUT_NOTHING : CUT_SENTENCES;
  if (!passage_open(&source->passage, text, given->items, given->count, protector, cutting, error))
    return false;
  source->task->usage.split = source->passage.sentence_count > 1;
  source->task->usage.blank = !utf8_trim_end(text).length;
  return begin_wave(translation, error);
}

bool translation_begin(Translation *translation, Task *task, Slice text, bool raw,
                       const ProtectedList *given, Error *error) {
  Source *source = &translation->source;
  source->task = task;
  size_t tag = given->count ? 0 : language_leading_tag(task->job->tokenizer, text);
  if (tag && !(source->tag = strndup(text.bytes, tag))) return FAIL_MEMORY(error);
  text = (Slice){text.bytes + tag, text.length - tag};
  Protector protector = task->job->protector;
  if (!open_text(translation, text, raw ? NULL : &protector, given, error)) return false;
  if (raw || !task->usage.unknown_tokens) return true;
  free_parts(translation);
  passage_close(&source->passage);
  translation->begun = 0;
  task_start_again(task);
  protector.tries_words = true;
  return open_text(translation, text, &protector, given, error);
}

bool translation_resume(Translation *translation, Call *call, Error *error) {
  if (!part_resume(call, error)) return false;
  const Source *source = &translation->source;
  while (!source->task->open_calls && translation->begun < source->passage.sentence_count)
    if (!end_wave(translation, error) || !begin_wave(translation, error)) return false;
  return true;
}

bool translation_read(Translation *translation, Values *values, Error *error) {
  Source *source = &translation->source;
  if (!end_wave(translation, error)) return false;
  int ranks = MAX(translation->ranks, 1);
  for (int rank = 0; rank < ranks; rank++)
    if (!translation->outcomes[rank].stopped &&
        !passage_finish(&source->passage, translation->done, &translation->outcomes[rank].text,
                        error))
      return false;
  if (!outcomes_read(source->task, translation->outcomes, ranks, values, error)) return false;
  if (!source->task->usage.warned) return true;
  values_open_list(values, "warnings");
  values_text(values, NULL,
              slice_of("the model did not keep a protected span, so it was put in beside the "
                       "translated words; the sentence may read badly"));
  values_close(values);
  return true;
}

void translation_end(Translation *translation) {
  if (!translation->source.task) return;
  free_parts(translation);
  outcomes_free(translation->outcomes, translation->source.task->job->settings.n_best);
  passage_close(&translation->source.passage);
  free(translation->source.tag);
}
