#include "tasks/translation.h"

#include "base/list.h"
#include "text/language.h"

#include <stdlib.h>
#include <sys/param.h>

// A sentence under way takes a kilobyte, so those of a very long text go a wave at a time.
enum { WAVE = 4096 };
// Each sentence draws from its own stream, numbered above any line.
enum { STREAM_SHIFT = 40 };

static void free_parts(Translation *translation) {
  for (int i = 0; i < translation->part_count; i++) {
    polish_free(&translation->polishes[i]);
    part_free(&translation->parts[i]);
  }
  free(translation->parts);
  free(translation->polishes);
  translation->parts = NULL;
  translation->polishes = NULL;
  translation->part_count = 0;
}

static bool begin_wave(Translation *translation, Error *error) {
  Source *source = &translation->source;
  int count = MIN(source->passage.sentence_count - translation->begun, WAVE);
  if (!count) return true;
  translation->parts = calloc((size_t)count, sizeof(Part));
  translation->polishes = calloc((size_t)count, sizeof(Polish));
  if (!translation->parts || !translation->polishes) return FAIL_MEMORY(error);
  for (int i = 0; i < count; i++) {
    int index = translation->begun++;
    translation->parts[translation->part_count++] =
        (Part){.source = source,
               .sentence = source->passage.sentences[index],
               .stream = source->task->stream + ((uint64_t)index << STREAM_SHIFT),
               .prefixed = index == 0 && source->prefix};
    if (!part_begin(&translation->parts[i], error)) return false;
  }
  return true;
}

// The sentence's translation has just been added to the text.
static bool add_links(Translation *translation, int index, const Text *text, Error *error) {
  const WordLinks *links = &translation->polishes[index].links;
  const Part *part = &translation->parts[index];
  size_t length = part->outcome_count ? part->outcomes[0].text.length
                                      : translation->polishes[index].best.text.length;
  for (int i = 0; i < links->count; i++) {
    WordLink link = links->items[i];
    link.source_start += part->sentence.start, link.source_end += part->sentence.start;
    link.target_start += text->length - length, link.target_end += text->length - length;
    if (!LIST_APPEND(translation->links.items, translation->links.count, &link, error))
      return false;
  }
  return true;
}

static bool end_wave(Translation *translation, Error *error) {
  int ranks = job_hypotheses(translation->source.task->job);
  if (!translation->outcomes) translation->outcomes = calloc((size_t)ranks, sizeof(Outcome));
  bool ok = translation->outcomes || FAIL_MEMORY(error);
  for (int i = 0; ok && i < translation->part_count; i++)
    ok = part_settle(&translation->parts[i], &translation->ranks, error);
  size_t start = translation->done;
  for (int rank = 0; ok && rank < ranks; rank++) {
    translation->done = start;
    Outcome *whole = &translation->outcomes[rank];
    for (int i = 0; ok && i < translation->part_count; i++) {
      bool linked = rank == 0 && translation->aligns && !whole->stopped;
      ok = part_join(&translation->parts[i], rank, &translation->done, whole, error) &&
           (!linked || add_links(translation, i, &whole->text, error));
    }
  }
  free_parts(translation);
  return ok;
}

static bool open_text(Translation *translation, Slice text, const Protector *protector,
                      Error *error) {
  Source *source = &translation->source;
  const Job *job = source->task->job;
  // A prefix says how the whole begins, and could be that of any sentence's translation.
  bool whole = !job->wishes.split_sentences &&
               (protector ? source->prefix != NULL : job->wishes.align || job->wishes.mbr);
  if (!passage_open(&source->passage, text, NULL, 0, protector, whole ? CUT_NOTHING : CUT_SENTENCES,
                    error))
    return false;
  source->task->usage.split = source->passage.sentence_count > 1;
  source->task->usage.blank = !utf8_trim_end(text).length;
  return begin_wave(translation, error);
}

bool translation_begin(Translation *translation, Task *task, Slice text, bool raw, Error *error) {
  Source *source = &translation->source;
  const char *prefix = task->job->settings.target_prefix;
  *source = (Source){.task = task,
                     .settings = &task->job->settings,
                     .settings_without_unknown = &task->job->settings_without_unknown,
                     .prefix = prefix && *prefix ? prefix : NULL};
  size_t tag = language_leading_tag(task->job->tokenizer, text);
  if (tag && !(source->tag = strndup(text.bytes, tag))) return FAIL_MEMORY(error);
  text = (Slice){text.bytes + tag, text.length - tag};
  Protector protector = task->job->protector;
  if (!open_text(translation, text, raw ? NULL : &protector, error)) return false;
  if (raw || !task->usage.unknown_tokens) return true;
  free_parts(translation);
  passage_close(&source->passage);
  translation->begun = 0;
  task_start_again(task);
  protector.tries_words = true;
  return open_text(translation, text, &protector, error);
}

// Polishing waits for the whole wave, so that nothing need count each sentence's calls.
bool translation_resume(Translation *translation, Call *call, Error *error) {
  if (call->owner && !part_resume(call, error)) return false;
  const Source *source = &translation->source;
  while (!source->task->open_calls) {
    for (int i = 0; i < translation->part_count; i++)
      if (!polish_step(&translation->polishes[i], &translation->parts[i], translation->aligns,
                       error))
        return false;
    if (source->task->open_calls || translation->begun == source->passage.sentence_count) break;
    if (!end_wave(translation, error) || !begin_wave(translation, error)) return false;
  }
  return true;
}

typedef struct {
  Values *values;
  int32_t skipped;  // words before the passage
} Pairs;

static void add_pair(void *context, int32_t source_word, int32_t target_word) {
  Pairs *pairs = context;
  values_open_list(pairs->values, NULL);
  values_integer(pairs->values, NULL, pairs->skipped + source_word);
  values_integer(pairs->values, NULL, target_word);
  values_close(pairs->values);
}

static bool read_alignment(const Translation *translation, Values *values, Error *error) {
  const Source *source = &translation->source;
  values_open_list(values, "alignment");
  bool ok = links_of_words(&translation->links, text_slice(&source->passage.text),
                           text_slice(&translation->outcomes[0].text), add_pair,
                           &(Pairs){values, source->tag && strchr(source->tag, ' ')}, error);
  values_close(values);
  return ok;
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
  if (source->task->job->wishes.align && !read_alignment(translation, values, error)) return false;
  source->task->usage.warned = source->doubts;
  if (!source->doubts) return true;
  values_open_list(values, "warnings");
  for (unsigned doubt = 1; doubt <= DOUBT_LAST; doubt *= 2)
    if (source->doubts & doubt) values_text(values, NULL, slice_of(doubt_message(doubt)));
  values_close(values);
  return true;
}

void translation_end(Translation *translation) {
  if (!translation->source.task) return;
  free_parts(translation);
  outcomes_free(translation->outcomes, job_hypotheses(translation->source.task->job));
  free(translation->links.items);
  passage_close(&translation->source.passage);
  free(translation->source.tag);
}
