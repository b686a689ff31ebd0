#include "tasks/polish.h"

#include "tasks/alignment.h"
#include "text/prose/chrf.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/param.h>

enum { MOST_ROUNDS = 32, MOST_GLUED_ROUNDS = 8 };
// Of the source's length. A text with a target prefix was not cut, and may lose whole sentences.
static const double LEAST_SHARE = 0.45, LEAST_SHARE_UNCUT = 0.75;

static const Job *job_of(const Part *part) { return part->source->task->job; }

static void adopt(Polish *polish, Outcome *outcome) {
  outcome_free(&polish->best);
  polish->best = *outcome;
  *outcome = (Outcome){0};
  polish->links.count = 0;
}

static unsigned judge(const Part *part, const Outcome *outcome) {
  if (part->source->passage.raw) return 0;
  bool whole = outcome->finish != FINISH_LENGTH && outcome->finish != FINISH_STOP;
  return checks_judge(part_text(part), text_slice(&outcome->text), whole,
                      part->prefixed ? LEAST_SHARE_UNCUT : LEAST_SHARE);
}

static bool choose(Polish *polish, Part *part, Error *error) {
  Outcome outcomes[MAX_BEAMS];
  Slice texts[MAX_BEAMS];
  int ranks = 1, best = 0;
  bool ok = part_settle(part, &ranks, error);
  if (!job_of(part)->wishes.mbr) ranks = 1;
  memset(outcomes, 0, (size_t)ranks * sizeof *outcomes);
  for (int i = 0; ok && i < ranks; i++) {
    ok = part_read(part, i, &outcomes[i], error);
    texts[i] = text_slice(&outcomes[i].text);
  }
  ok = ok && (ranks == 1 || chrf_choose(texts, ranks, &best, error));
  if (ok) adopt(polish, &outcomes[best]);
  for (int i = 0; i < ranks; i++) outcome_free(&outcomes[i]);
  return ok;
}

static bool is_protected(const Part *part, Term term) {
  const ProtectedList *spans = &part->source->passage.spans;
  int next = protect_first_after(spans, part->sentence.start + term.start);
  return next < spans->count && spans->items[next].start < part->sentence.start + term.end;
}

// The next term of the sentence, after the one given, that the best translation lacks. One that
// was forced is not forced again, even if the model could not be kept from making a compound of it.
static bool next_missing(const Polish *polish, const Part *part, Term *term) {
  const Glossary *glossary = job_of(part)->glossary;
  Slice text = text_slice(&polish->best.text);
  while (glossary && glossary_next(glossary, part_text(part), term->end, term))
    if (!is_protected(part, *term) && !glossary_is_used(term->target, text) &&
        !glossary_is_used(term->target, slice_part(text, 0, MIN(polish->forced, text.length))))
      return true;
  return false;
}

static bool finish(Polish *polish, Part *part, Error *error) {
  polish->stage = POLISH_DONE;
  part->source->doubts |= polish->doubts;
  return job_hypotheses(job_of(part)) > 1 || part_replace(part, &polish->best, error);
}

static bool align(Polish *polish, const Part *part, Error *error) {
  return alignment_ask(part->source->task, part->source->tag, part_text(part),
                       text_slice(&polish->best.text), &polish->aligning, error);
}

static bool hear_links(Polish *polish, const Part *part, Error *error) {
  Call *call = polish->aligning;
  polish->aligning = NULL;
  return !call || alignment_hear(call, part->source->tag, part_text(part),
                                 text_slice(&polish->best.text), &polish->links, error);
}

// Models copy a word that is in the target language already, and fit the sentence around it.
static bool hint_terms(Polish *polish, const Part *part, Error *error) {
  Slice sentence = part_text(part);
  Text hinted = {0};
  size_t done = 0;
  bool ok = true;
  for (Term term = {0}; ok && next_missing(polish, part, &term); done = term.end)
    ok = text_add(&hinted, sentence.bytes + done, term.start - done, error) &&
         text_add(&hinted, term.target.bytes, term.target.length, error);
  ok = ok && text_add(&hinted, sentence.bytes + done, sentence.length - done, error) &&
       (polish->retry = retry_begin(part, text_slice(&hinted), polish->remedies & DOUBT_DIGITS,
                                    (Lead){0}, error));
  free(hinted.bytes);
  polish->stage = POLISH_HINTING;
  return ok;
}

static bool see_to_terms(Polish *polish, Part *part, bool aligns, Error *error) {
  if (polish->best.finish != FINISH_STOP && next_missing(polish, part, &(Term){0})) {
    if (!polish->rounds++ && !(polish->remedies & DOUBT_COPY))
      return hint_terms(polish, part, error);
    polish->stage = POLISH_SEEKING;
    // A lead is for one search, and a sentence that had to be divided has several.
    if (!part->divided && polish->rounds < MOST_ROUNDS) return align(polish, part, error);
    polish->doubts |= DOUBT_TERM;
  }
  polish->stage = POLISH_ALIGNING;
  return !aligns || align(polish, part, error);
}

static bool check(Polish *polish, Part *part, bool aligns, Error *error) {
  if (!choose(polish, part, error)) return false;
  if (part->prefixed) polish->forced = MIN(strlen(part->source->prefix), polish->best.text.length);
  polish->doubts = judge(part, &polish->best);
  bool shouted = !part->source->passage.raw && checks_is_shouted(part_text(part));
  // Someone who asks for several hypotheses wants the search's own.
  if (!(polish->doubts || shouted) || job_hypotheses(job_of(part)) > 1)
    return see_to_terms(polish, part, aligns, error);
  polish->stage = POLISH_RETRYING;
  polish->remedies = polish->doubts | (shouted ? DOUBT_COPY : 0);
  return (polish->retry = retry_begin(part, part_text(part), polish->remedies, (Lead){0}, error));
}

// Takes the first translation with the fewest doubts, if those are fewer than `most`.
static bool hear_retry(Polish *polish, const Part *part, int most, bool *adopted, Error *error) {
  int ranks = 1;
  unsigned shared;
  bool ok = retry_settle(polish->retry, &ranks, &shared, error);
  for (int rank = 0; ok && rank < ranks; rank++) {
    Outcome outcome = {0};
    ok = retry_read(polish->retry, rank, &outcome, error);
    unsigned doubts = ok ? shared | judge(part, &outcome) : 0;
    // A source in small letters may be copied as well, and then differs from the original.
    if (ok && polish->remedies & DOUBT_COPY)
      doubts |= DOUBT_COPY &
                checks_judge(retry_source(polish->retry), text_slice(&outcome.text), true, 0);
    if (ok && __builtin_popcount(doubts) < most) {
      most = __builtin_popcount(polish->doubts = doubts);
      adopt(polish, &outcome);
      *adopted = true;
    }
    outcome_free(&outcome);
  }
  retry_free(polish->retry);
  polish->retry = NULL;
  return ok;
}

// Where the word starts that stands for a term: by the links, else by proportion.
static size_t place_of(const Polish *polish, const Part *part, Term term) {
  Slice text = text_slice(&polish->best.text);
  WordLink link = links_follow(&polish->links, term.start, term.end);
  size_t at =
      link.weight > 0 ? link.target_start : term.start * text.length / part->sentence.length;
  while (at && at < text.length && utf8_continues(text.bytes[at])) at--;
  while (character_is_in_word(character_before(text, at))) at = utf8_before(text.bytes, at);
  return MAX(at, polish->forced);
}

// A lead that ended inside a protected span would break it.
static bool leave_spans(const Part *part, Slice text, size_t least, size_t *cut, Error *error) {
  ProtectedList spans = {0};
  bool ok = protect_find(&job_of(part)->protector, text, &spans, error);
  int next = ok ? protect_first_after(&spans, *cut) : spans.count;
  if (next < spans.count && spans.items[next].start < *cut)
    *cut = MAX(spans.items[next].start, least);
  free(spans.items);
  return ok;
}

static bool write_lead(Slice kept, Slice term, bool capital, Text *lead, Error *error) {
  int32_t last = character_before(kept, kept.length), first = character_at(term, 0);
  bool spaced = character_is_in_word(last) && character_is_in_word(first);
  size_t size = utf8_size(*term.bytes);
  return text_add(lead, kept.bytes, kept.length, error) && text_add(lead, " ", spaced, error) &&
         text_add_character(lead, capital ? utf8proc_toupper(first) : first, error) &&
         text_add(lead, term.bytes + size, term.length - size, error);
}

// Takes the lead over.
static bool search_from(Polish *polish, const Part *part, char *lead, Error *error) {
  Lead given = {lead, {polish->endings.ids, polish->endings.count}};
  polish->stage = POLISH_FORCING;
  return (polish->retry = retry_begin(part, part_text(part), polish->remedies, given, error));
}

// Takes the missing term that belongs furthest to the left, since all after it is written anew.
static bool force_term(Polish *polish, const Part *part, Error *error) {
  Slice text = text_slice(&polish->best.text), target = slice_of("");
  size_t cut = SIZE_MAX;
  for (Term term = {0}; next_missing(polish, part, &term);) {
    size_t place = place_of(polish, part, term);
    if (place < cut) cut = place, target = term.target;
  }
  Text lead = {0};
  bool capital = !cut && character_is_capital(character_at(text, 0)) &&
                 !character_is_capital(character_at(target, utf8_size(*target.bytes)));
  if (!leave_spans(part, text, polish->forced, &cut, error) ||
      !write_lead(slice_part(text, 0, MIN(cut, text.length)), target, capital, &lead, error)) {
    free(lead.bytes);
    return false;
  }
  polish->forced = lead.length;
  polish->endings.count = polish->glued_rounds = 0;
  return search_from(polish, part, lead.bytes, error);
}

// A token that is not written out lets the next one glue.
static bool may_glue(const Job *job, const TokenTexts *tokens, int32_t id) {
  for (int i = 0; i < job->settings.end_ids.count; i++)
    if (job->settings.end_ids.ids[i] == id) return false;
  uint8_t first = (uint8_t)tokens->bytes[tokens->starts[id]];
  return tokens->special[id] || tokens->starts[id] == tokens->starts[id + 1] || isalnum(first) ||
         first >= 0x80;
}

// Bans what the model has tried. Only the last round bans all that could continue a word, as that
// is half of the vocabulary, and the engine makes room for the longest list in every slot.
static bool unglue_term(Polish *polish, const Part *part, Error *error) {
  const TokenTexts *tokens = model_token_texts(job_of(part)->held, error);
  if (!tokens) return false;
  const char *text = polish->best.text.bytes;
  bool is_last = polish->glued_rounds == MOST_GLUED_ROUNDS;
  for (int32_t id = 0; id < tokens->count; id++) {
    const char *token = tokens->bytes + tokens->starts[id];
    size_t size = (size_t)(tokens->starts[id + 1] - tokens->starts[id]);
    bool glues = is_last ? may_glue(job_of(part), tokens, id)
                         : size && !strncasecmp(token, text + polish->forced, size);
    if (glues && !tokens_append_all(&polish->endings, (IdList){&id, 1}, error)) return false;
  }
  char *lead = strndup(text, polish->forced);
  return lead ? search_from(polish, part, lead, error) : FAIL_MEMORY(error);
}

static bool is_glued(const Polish *polish) {
  Slice text = text_slice(&polish->best.text);
  return polish->forced < text.length && !utf8_continues(text.bytes[polish->forced]) &&
         glossary_is_glued(text, polish->forced);
}

static bool hear_forced(Polish *polish, Part *part, bool aligns, Error *error) {
  unsigned earlier = polish->doubts & DOUBT_TERM;
  if (!hear_retry(polish, part, INT32_MAX, &(bool){false}, error)) return false;
  polish->doubts |= earlier;
  if (is_glued(polish)) {
    if (polish->glued_rounds++ < MOST_GLUED_ROUNDS) return unglue_term(polish, part, error);
    polish->doubts |= DOUBT_TERM;
  }
  return see_to_terms(polish, part, aligns, error);
}

static bool advance(Polish *polish, Part *part, bool aligns, Error *error) {
  unsigned doubts = polish->doubts;
  bool adopted = false;
  switch (polish->stage) {
  case POLISH_NEW: return check(polish, part, aligns, error);
  case POLISH_RETRYING:
    if (!hear_retry(polish, part, __builtin_popcount(polish->remedies), &adopted, error))
      return false;
    polish->remedies = adopted ? polish->remedies & (DOUBT_DIGITS | DOUBT_COPY) : 0;
    return see_to_terms(polish, part, aligns, error);
  case POLISH_HINTING:
    return hear_retry(polish, part, __builtin_popcount(doubts) + 1, &adopted, error) &&
           see_to_terms(polish, part, aligns, error);
  case POLISH_SEEKING: return hear_links(polish, part, error) && force_term(polish, part, error);
  case POLISH_FORCING: return hear_forced(polish, part, aligns, error);
  default: return hear_links(polish, part, error) && finish(polish, part, error);
  }
}

bool polish_step(Polish *polish, Part *part, bool aligns, Error *error) {
  const Task *task = part->source->task;
  for (int calls = task->open_calls; polish->stage != POLISH_DONE && task->open_calls == calls;)
    if (!advance(polish, part, aligns, error)) return false;
  return true;
}

void polish_free(Polish *polish) {
  outcome_free(&polish->best);
  retry_free(polish->retry);
  free(polish->links.items);
  tokens_free(&polish->endings);
}
