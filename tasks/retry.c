#include "tasks/retry.h"

#include "base/list.h"
#include "text/prose/characters.h"

#include <stdlib.h>
#include <sys/param.h>

enum { BEAMS = 4, UNREPEATED_TOKENS = 3 };

struct Retry {
  Source source;
  Part part;
  Settings settings, settings_without_unknown;
  char *lead;
  bool shouts;
};

// Letters outside the spans, in their other case. One whose size would change is left.
static void change_case(Text *text, const ProtectedList *spans, size_t at,
                        int32_t change(int32_t)) {
  for (int next = 0; at < text->length; at += utf8_size(text->bytes[at])) {
    while (next < spans->count && spans->items[next].end <= at) next++;
    if (next < spans->count && spans->items[next].start <= at) continue;
    if (change == utf8proc_toupper && utf8_character(text->bytes + at) == U'ß')
      text->bytes[at] = text->bytes[at + 1] = 'S';
    utf8_change_case(text->bytes + at, change);
  }
}

static bool add_numbers(Slice text, ProtectedList *spans, Error *error) {
  ProtectedList earlier = *spans;
  for (Protected n = checks_next_number(text, 0); n.start < n.end;
       n = checks_next_number(text, n.end)) {
    earlier.items = spans->items;
    int next = protect_first_after(&earlier, n.start);
    bool taken = next < earlier.count && earlier.items[next].start < n.end;
    if (!taken && !LIST_APPEND(spans->items, spans->count, &n, error)) return false;
  }
  return true;
}

static bool open_passage(Retry *retry, Slice sentence, unsigned doubts, Error *error) {
  const Protector *protector = &retry->source.task->job->protector;
  Text text = {0};
  ProtectedList spans = {0};
  bool ok = text_add(&text, sentence.bytes, sentence.length, error) &&
            protect_find(protector, sentence, &spans, error);
  if (ok && doubts & DOUBT_COPY) {
    retry->shouts = checks_is_shouted(sentence);
    change_case(&text, &spans, utf8_size(*text.bytes), utf8proc_tolower);
  }
  ok = ok && (!(doubts & DOUBT_DIGITS) || add_numbers(sentence, &spans, error)) &&
       passage_open(&retry->source.passage, text_slice(&text), spans.items, spans.count, protector,
                    doubts & DOUBT_SHORT ? CUT_SENTENCES : CUT_NOTHING, error);
  free(text.bytes);
  free(spans.items);
  return ok;
}

static void choose_settings(Retry *retry, unsigned doubts, IdList not_first) {
  const Job *job = retry->source.task->job;
  Settings *settings = &retry->settings;
  *settings = job->settings;
  settings->n_best = 1;
  if (!settings->sample && doubts) {
    settings->beams = MAX(settings->beams, BEAMS);
    settings->n_best = BEAMS;
  }
  if (doubts & DOUBT_LOOP) settings->no_repeat_ngram = UNREPEATED_TOKENS;
  if (not_first.count) settings->first_suppressed_ids = not_first;
  retry->settings_without_unknown = *settings;
  retry->settings_without_unknown.avoided_ids = job->settings_without_unknown.avoided_ids;
  retry->source.settings = settings;
  retry->source.settings_without_unknown = &retry->settings_without_unknown;
}

Retry *retry_begin(const Part *first, Slice sentence, unsigned doubts, Lead given, Error *error) {
  char *lead = given.text;
  Retry *retry = calloc(1, sizeof *retry);
  if (!retry) {
    free(lead);
    (void)FAIL_MEMORY(error);
    return NULL;
  }
  const Source *outer = first->source;
  Source *source = &retry->source;
  retry->lead = lead;
  *source = (Source){.task = outer->task,
                     .tag = outer->tag,
                     .prefix = lead              ? lead
                               : first->prefixed ? outer->prefix
                                                 : NULL,
                     .owns_prefix = lead};
  choose_settings(retry, doubts, given.not_after);
  retry->part = (Part){.source = source, .stream = first->stream + 1, .prefixed = source->prefix};
  if (open_passage(retry, sentence, doubts, error) &&
      part_begin_passage(&retry->part, doubts & DOUBT_SHORT && !lead, error))
    return retry;
  retry_free(retry);
  return NULL;
}

bool retry_settle(Retry *retry, int *ranks, unsigned *doubts, Error *error) {
  bool ok = part_settle(&retry->part, ranks, error);
  *doubts = retry->source.doubts;
  return ok;
}

static bool shout(const Retry *retry, Text *text, Error *error) {
  ProtectedList spans = {0};
  bool ok = protect_find(&retry->source.task->job->protector, text_slice(text), &spans, error);
  if (ok) change_case(text, &spans, 0, utf8proc_toupper);
  free(spans.items);
  return ok;
}

bool retry_read(const Retry *retry, int rank, Outcome *outcome, Error *error) {
  return part_read(&retry->part, rank, outcome, error) &&
         (!retry->shouts || shout(retry, &outcome->text, error));
}

Slice retry_source(const Retry *retry) { return text_slice(&retry->source.passage.text); }

void retry_free(Retry *retry) {
  if (!retry) return;
  part_free(&retry->part);
  passage_close(&retry->source.passage);
  free(retry->lead);
  free(retry);
}
