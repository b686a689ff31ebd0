#include "cli/lines/generated.h"

#include "text/sentences.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static bool append_ids(Tokens *tokens, IdList ids, Error *error) {
  for (int i = 0; i < ids.count; i++)
    if (!tokens_append(tokens, ids.ids[i], error)) return false;
  return true;
}

// Where the first stop string begins, from `start` on. In a partial text, an end that may yet
// become one counts too.
static size_t find_stop(const TextList *stops, const Text *text, size_t start, bool partial) {
  for (size_t at = start; at < text->length; at++)
    for (int i = 0; i < stops->count; i++) {
      size_t size = strlen(stops->values[i]), left = text->length - at;
      if ((partial || size <= left) && !memcmp(text->bytes + at, stops->values[i], MIN(size, left)))
        return at;
    }
  return text->length;
}

static bool decode(const Work *work, const Piece *piece, IdList ids, bool partial, Text *text,
                   Error *error) {
  DecodeOptions how = {.partial = partial};
  if (!work->has_encoder) how.prompt = piece->request.input;
  IdList prefix = piece->request.target;
  Tokens all = {0};
  size_t prefix_length = 0;
  bool ok = true;
  if (prefix.count) {
    ok = tokenizer_decode(work->tokenizer, prefix, how, text, error) &&
         append_ids(&all, prefix, error) && append_ids(&all, ids, error);
    prefix_length = text->length;
    ids = (IdList){all.ids, all.count};
  }
  ok = ok && tokenizer_decode(work->tokenizer, ids, how, text, error);
  if (ok && work->options->stops.count)
    text->length = find_stop(&work->options->stops, text, prefix_length, partial);
  tokens_free(&all);
  return ok;
}

bool generated_so_far(const Work *work, const Piece *piece, IdList ids, Text *text, Error *error) {
  return decode(work, piece, ids, true, text, error);
}

static bool join_text(Text *whole, const Text *part, Error *error) {
  if (!part->length) return true;
  const char *joint = sentences_joint(whole->bytes, whole->length, part->bytes, part->length);
  return text_add_string(whole, joint, error) && text_add(whole, part->bytes, part->length, error);
}

int generated_count(const Line *line) {
  int count = line->piece_count ? MAX_BEAMS : 1;
  for (int i = 0; i < line->piece_count; i++)
    count = MIN(count, line->pieces[i].request.hypothesis_count);
  return count;
}

bool generated_join(const Work *work, const Line *line, int rank, Generated *result, Error *error) {
  *result = (Generated){.finish = FINISH_EOS};
  Text part = {0};
  bool ok = line_text_set(&result->text, "", 0, error);
  if (rank >= generated_count(line)) ok = FAIL(error, "the search found no output");
  for (int i = 0; ok && i < line->piece_count; i++) {
    const Piece *piece = &line->pieces[i];
    const Hypothesis *hypothesis = &piece->request.hypotheses[rank];
    IdList ids = {hypothesis->ids, hypothesis->count};
    result->logprob += hypothesis->logprob;
    result->score += hypothesis->score;
    if (result->finish != FINISH_LENGTH && hypothesis->finish != FINISH_EOS)
      result->finish = hypothesis->finish;
    ok = append_ids(&result->ids, ids, error);
    if (ok && work->writes_text)
      ok = decode(work, piece, ids, false, &part, error) && join_text(&result->text, &part, error);
  }
  free(part.bytes);
  return ok;
}

void generated_free(Generated *result) {
  tokens_free(&result->ids);
  free(result->text.bytes);
}
