#include "tasks/speech/transcript.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

bool transcript_warn(Transcript *transcript, double start, double end, const char *what,
                     Error *error) {
  char text[256];
  snprintf(text, sizeof text, "from %.1f to %.1f s, %s", start, end, what);
  return text_add(&transcript->warnings, text, strlen(text) + 1, error);
}

Slice transcript_trim(Slice text) {
  while (text.length && isspace((uint8_t)*text.bytes)) text.bytes++, text.length--;
  while (text.length && isspace((uint8_t)text.bytes[text.length - 1])) text.length--;
  return text;
}

static Slice trimmed(const Text *text, size_t first, size_t last) {
  return transcript_trim((Slice){text_slice(text).bytes + first, last - first});
}

static void add_timed(Values *values, const char *name, const Text *text, const TimedText *items,
                      int count) {
  values_open_list(values, name);
  for (const TimedText *item = items; count && item < items + count; item++) {
    values_open_record(values, NULL);
    values_number(values, "start", round(item->start * 1000) / 1000);
    values_number(values, "end", round(item->end * 1000) / 1000);
    values_text(values, "text", trimmed(text, item->first, item->last));
    values_close(values);
  }
  values_close(values);
}

void transcript_read(const Transcript *t, bool has_text, Timestamps timestamps, Values *values) {
  if (has_text) values_text(values, "text", trimmed(&t->text, 0, t->text.length));
  values_ids(values, "ids", tokens_ids(&t->ids));
  if (t->language)
    values_text(values, "language", slice_of(t->language));
  else
    values_null(values, "language");
  if (timestamps >= TIMESTAMPS_SEGMENT)
    add_timed(values, "segments", &t->text, t->segments, t->segment_count);
  if (timestamps == TIMESTAMPS_WORD) add_timed(values, "words", &t->text, t->words, t->word_count);
  if (!t->warnings.length) return;
  values_open_list(values, "warnings");
  FOR_STRINGS(warning, ((Strings){t->warnings.bytes, (int)t->warnings.length}))
  values_text(values, NULL, slice_of(warning));
  values_close(values);
}

void transcript_free(Transcript *transcript) {
  tokens_free(&transcript->ids);
  free(transcript->text.bytes);
  free(transcript->segments);
  free(transcript->words);
  free(transcript->warnings.bytes);
}
