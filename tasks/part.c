#include "tasks/part.h"

#include "base/list.h"
#include "tasks/capitals.h"
#include "text/stops.h"

#include <stdlib.h>
#include <sys/param.h>

enum { STYLES_TRIED = 2 };

typedef struct Review {
  Capitals capitals;
  int count;
  Draft drafts[];  // one for each hypothesis
} Review;

static const Job *job_of(const Part *part) { return part->source->task->job; }

static bool encode(const Source *source, Sentence sentence, const Standins *standins,
                   Tokens *tokens, Error *error) {
  const Job *job = source->task->job;
  const Passage *passage = &source->passage;
  Text text = {0};
  bool ok =
      (!source->tag || text_add_string(&text, source->tag, error)) &&
      (passage->raw
           ? text_add(&text, passage->text.bytes + sentence.start, sentence.length, error)
           : standins_mask(standins, passage, sentence, job->protector.alphabet, &text, error)) &&
      job_encode(job, text_slice(&text), false, tokens, error);
  free(text.bytes);
  return ok;
}

static bool fits(void *context, Sentence sentence) {
  const Source *source = context;
  const Job *job = source->task->job;
  if (job_is_surely_too_long(job, sentence.length)) return false;
  Standins standins = {0};
  Tokens tokens = {0};
  Error ignored;  // it comes again when the part is encoded for good
  bool encoded = standins_choose(&standins, &source->passage, sentence, job->protector.alphabet, 0,
                                 &ignored) &&
                 encode(source, sentence, &standins, &tokens, &ignored);
  bool short_enough = !encoded || tokens.count <= job->input_limit;
  free(standins.items);
  tokens_free(&tokens);
  return short_enough;
}

// Parts of parts are shorter than they are, and have either no span or few enough tokens.
// NOLINTBEGIN(misc-no-recursion)

// Frees the sentences.
static bool begin_parts(Part *part, Sentence *sentences, int count, Error *error) {
  part->parts = calloc((size_t)count + 1, sizeof *part->parts);
  bool ok = part->parts || FAIL_MEMORY(error);
  for (int i = 0; ok && i < count; i++) {
    part->part_count++;
    part->parts[i] = (Part){.source = part->source,
                            .sentence = sentences[i],
                            .stream = part->stream + ((uint64_t)i << 28),
                            .prefixed = part->prefixed && i == 0};
    ok = part_begin(&part->parts[i], error);
  }
  free(sentences);
  return ok;
}

static bool begin_between_spans(Part *part, Error *error) {
  Sentence *sentences;
  int count;
  part->source->doubts |= DOUBT_SPAN;
  if (passage_between_spans(&part->source->passage, part->sentence, &sentences, &count, error))
    return begin_parts(part, sentences, count, error);
  free(sentences);
  return false;
}

// Leaves `part->parts` NULL if it cannot be made any shorter.
static bool divide(Part *part, Error *error) {
  Source *source = part->source;
  const Job *job = job_of(part);
  // If the prefix and template leave no room, cutting would only go on down to single characters.
  Tokens least = {0};
  bool ok = job_encode(job, slice_of(source->tag ? source->tag : "a"), false, &least, error);
  bool has_room = least.count <= job->input_limit;
  tokens_free(&least);
  Sentence *sentences = NULL;
  int count = 0;
  ok = ok && (!has_room || passage_divide(&source->passage, part->sentence, fits, source,
                                          &sentences, &count, error));
  if (ok && count && sentences[0].length < part->sentence.length) {
    source->task->usage.split = part->divided = true;
    return begin_parts(part, sentences, count, error);
  }
  free(sentences);
  return ok;
}

static bool encode_prefix(Part *part, Error *error) {
  const Job *job = job_of(part);
  Text masked = {0};
  bool ok = standins_mask_prefix(&part->standins, &part->source->passage,
                                 slice_of(part->source->prefix), &masked, error) &&
            job_encode_prefix(job, text_slice(&masked), &part->call->target, error);
  free(masked.bytes);
  return ok;
}

static bool search(Part *part, Tokens *input, Error *error) {
  Task *task = part->source->task;
  part->call = task_apply_limit(task, input, error)
                   ? task_call_with(task, REQUEST_GENERATE, input, error)
                   : NULL;
  if (!part->call) return false;
  part->call->owner = part;
  part->call->request.stream = part->stream;
  part->call->request.settings =
      part->avoids ? part->source->settings_without_unknown : part->source->settings;
  return !part->prefixed || encode_prefix(part, error);
}

bool part_begin(Part *part, Error *error) {
  const Job *job = job_of(part);
  bool divides = job->long_lines == LONG_SPLIT;
  if (divides && job_is_surely_too_long(job, part->sentence.length)) {
    if (!divide(part, error)) return false;
    if (part->parts) return true;
  }
  free(part->standins.items);
  part->standins = (Standins){0};
  if (!standins_choose(&part->standins, &part->source->passage, part->sentence,
                       job->protector.alphabet, part->style, error))
    return false;
  bool hopeless = part->standins.count && (!part->standins.stem || part->style == STYLES_TRIED);
  if (hopeless && !part->prefixed) return part->outcome_count || begin_between_spans(part, error);
  Tokens input = {0};
  bool ok = encode(part->source, part->sentence, &part->standins, &input, error) &&
            (!divides || input.count <= job->input_limit || divide(part, error)) &&
            (part->parts || search(part, &input, error));
  tokens_free(&input);
  return ok;
}

static bool is_shorter(void *context, Sentence piece) {
  return 4 * piece.length <= 3 * ((const Sentence *)context)->length;
}

bool part_begin_passage(Part *part, bool halves, Error *error) {
  const Passage *passage = &part->source->passage;
  int count = passage->sentence_count;
  part->sentence = (Sentence){0, passage->text.length};
  Sentence *sentences = NULL;
  if (count == 1 && halves) {
    Sentence whole = passage->sentences[0];
    if (passage_divide(passage, whole, is_shorter, &whole, &sentences, &count, error))
      return begin_parts(part, sentences, count, error);
    free(sentences);
    return false;
  }
  if (!(sentences = calloc((size_t)count + 1, sizeof *sentences))) return FAIL_MEMORY(error);
  for (int i = 0; i < count; i++) sentences[i] = passage->sentences[i];
  return begin_parts(part, sentences, count, error);
}

static bool has_hole(const Part *part, const Hypothesis *hypothesis) {
  return !part->source->passage.raw && job_count_unknown(job_of(part), hypothesis);
}

static Slice continuation(const Draft *draft) {
  return (Slice){text_slice(&draft->text).bytes + draft->head, draft->text.length - draft->head};
}

static bool decode_with_holes(const Tokenizer *tokenizer, IdList prefix, IdList ids, Draft *draft,
                              Error *error) {
  Tokens all = {0};
  bool ok = holes_decode(tokenizer, prefix, &draft->text, error);
  draft->head = draft->text.length;
  ok = ok && tokens_append_all(&all, prefix, error) && tokens_append_all(&all, ids, error) &&
       holes_decode(tokenizer, (IdList){all.ids, all.count}, &draft->text, error);
  tokens_free(&all);
  return ok;
}

static bool decode(const Part *part, const Hypothesis *hypothesis, Draft *draft, Error *error) {
  const Job *job = job_of(part);
  const Request *request = &part->call->request;
  IdList ids = {hypothesis->ids, hypothesis->count};
  // A stop string is cut from the text as the engine saw it, so a hole there is left to the search.
  bool holes = has_hole(part, hypothesis) && !part->avoids;
  if (holes && !settings_have_stops(&job->settings))
    return decode_with_holes(job->tokenizer, request->target, ids, draft, error);
  if (holes) draft->flaw = DRAFT_HAS_HOLE;
  if (request->target.count && !part->source->passage.raw) {
    if (!tokenizer_decode(job->tokenizer, request->target, (DecodeOptions){0}, &draft->text, error))
      return false;
    draft->head = draft->text.length;
  }
  if (!stops_cut(job->tokenizer, request, !job->has_encoder, ids, hypothesis->finish, &draft->text,
                 error))
    return false;
  if (!part->source->passage.raw) holes_blank_controls(&draft->text, 0);
  return true;
}

static bool open_review(Part *part, Error *error) {
  const Request *request = &part->call->request;
  if (!request->hypothesis_count) return FAIL(error, "the search found no output");
  Review *review = calloc(1, sizeof *review + (size_t)request->hypothesis_count * sizeof(Draft));
  if (!review) return FAIL_MEMORY(error);
  part->review = review;
  review->count = request->hypothesis_count;
  // A prefix leaves nothing to fall back on but the spans at the end of whatever was written.
  bool last_try = part->prefixed && (part->style + 1 >= STYLES_TRIED || !part->standins.stem);
  for (int i = 0; i < review->count; i++) {
    Draft *draft = &review->drafts[i];
    if (!decode(part, &request->hypotheses[i], draft, error)) return false;
    draft->head = MIN(draft->head, draft->text.length);
    while (draft->head && utf8_continues(draft->text.bytes[draft->head])) draft->head--;
    if (!standins_check(&part->standins, &part->source->passage, continuation(draft))) {
      if (last_try)
        part->source->doubts |= DOUBT_SPAN;
      else
        draft->flaw = DRAFT_LOST_SPAN;
    }
    if (!draft->flaw && has_hole(part, &request->hypotheses[i]) &&
        !capitals_ask(&review->capitals, draft, part->call, error))
      return false;
  }
  return true;
}

static void close_review(Part *part) {
  if (!part->review) return;
  for (int i = 0; i < part->review->count; i++) free(part->review->drafts[i].text.bytes);
  capitals_free(&part->review->capitals);
  free(part->review);
  part->review = NULL;
}

// The prefix is the user's own text, not what the tokenizer made of it.
static bool write_draft(const Part *part, const Draft *draft, Text *text, Error *error) {
  const Job *job = job_of(part);
  const Passage *passage = &part->source->passage;
  Slice rest = continuation(draft);
  if (part->prefixed && !passage->raw) {
    Slice prefix = slice_of(part->source->prefix);
    if (rest.length && rest.bytes[0] == ' ') prefix = utf8_trim_end(prefix);
    if (!text_add(text, prefix.bytes, prefix.length, error)) return false;
  }
  if (!passage->spans.count) return text_add(text, rest.bytes, rest.length, error);
  Text own = {0};
  bool ok =
      passage_drop_copies(passage, part->sentence, job->protector.builtin, rest, &own, error) &&
      standins_restore(&part->standins, passage, text_slice(&own), text, error);
  free(own.bytes);
  return ok;
}

// `earlier` outcomes come from searches before this one, and are not taken twice.
static bool accept(Part *part, const Hypothesis *hypothesis, const Draft *draft, int earlier,
                   Error *error) {
  const Job *job = job_of(part);
  Text text = {0};
  bool ok = write_draft(part, draft, &text, error), fresh = true;
  for (int i = 0; i < earlier && !job->settings.sample; i++)
    fresh = fresh && !slice_equals(text_slice(&part->outcomes[i].text), text_slice(&text));
  ok = ok && (!fresh ||
              LIST_APPEND(part->outcomes, part->outcome_count, &(Outcome){.text = text}, error));
  if (!ok || !fresh) {
    free(text.bytes);
    return ok;
  }
  if (part->source->passage.raw && part->outcome_count == 1)
    part->source->task->usage.unknown_tokens += job_count_unknown(job, hypothesis);
  Outcome view = outcome_view(job, hypothesis);
  Outcome *last = &part->outcomes[part->outcome_count - 1];
  IdList lead = part->source->owns_prefix && !job->settings.top_logprobs
                    ? part->call->request.target
                    : (IdList){0};
  ok = (!lead.count ||
        text_add(&last->ids, lead.ids, (size_t)lead.count * sizeof *lead.ids, error)) &&
       outcome_add(last, &view, error);
  for (; earlier && !job->settings.sample && last > part->outcomes; last--) {
    if (last[-1].score >= last->score) break;
    Outcome worse = last[-1];
    last[-1] = *last;
    *last = worse;
  }
  return ok;
}

// Takes the drafts that have passed, and searches again if they are too few.
static bool conclude(Part *part, Error *error) {
  Review *review = part->review;
  int wanted = part->source->settings->n_best, earlier = part->outcome_count;
  bool holes = false, lost = false, ok = capitals_fill(&review->capitals, error);
  for (int i = 0; ok && i < review->count && part->outcome_count < wanted; i++) {
    const Draft *draft = &review->drafts[i];
    holes |= draft->flaw == DRAFT_HAS_HOLE;
    lost |= draft->flaw == DRAFT_LOST_SPAN;
    if (!draft->flaw) ok = accept(part, &part->call->request.hypotheses[i], draft, earlier, error);
  }
  close_review(part);
  task_drop_call(part->call);
  part->call = NULL;
  if (!ok || part->outcome_count == wanted || !(holes || lost)) return ok;
  part->avoids |= holes;
  part->style += lost;
  return part_begin(part, error);
}

// Decoding is left for later where nothing hangs on it, as the engine's thread has other work.
static bool needs_review(const Part *part) {
  const Request *request = &part->call->request;
  for (int i = 0; i < request->hypothesis_count; i++)
    if (has_hole(part, &request->hypotheses[i])) return true;
  return part->standins.count;
}

bool part_resume(Call *call, Error *error) {
  Part *part = call->owner;
  if (call != part->call)
    capitals_hear(&part->review->capitals, call);
  else if (!needs_review(part))
    return true;
  else if (!open_review(part, error))
    return false;
  return part->review->capitals.waiting || conclude(part, error);
}

bool part_settle(Part *part, int *ranks, Error *error) {
  if (part->call && !(open_review(part, error) && conclude(part, error))) return false;
  *ranks = MAX(*ranks, part->outcome_count);
  for (int i = 0; !part->outcome_count && i < part->part_count; i++)
    if (!part_settle(&part->parts[i], ranks, error)) return false;
  return true;
}

bool part_join(const Part *part, int rank, size_t *done, Outcome *whole, Error *error) {
  if (whole->stopped) {
    *done = sentence_end(part->sentence);
    return true;
  }
  if (!part->outcome_count) {
    for (int i = 0; i < part->part_count; i++)
      if (!part_join(&part->parts[i], rank, done, whole, error)) return false;
    return true;
  }
  const Outcome *own = &part->outcomes[MIN(rank, part->outcome_count - 1)];
  size_t gap = *done;
  whole->stopped = own->finish == FINISH_STOP;
  *done = sentence_end(part->sentence);
  return passage_join(&part->source->passage, gap, part->sentence.start, text_slice(&own->text),
                      &whole->text, error) &&
         outcome_add(whole, own, error);
}

bool part_read(const Part *part, int rank, Outcome *outcome, Error *error) {
  size_t done = part->sentence.start;
  const Passage *passage = &part->source->passage;
  return part_join(part, rank, &done, outcome, error) &&
         (outcome->stopped || text_add(&outcome->text, passage->text.bytes + done,
                                       sentence_end(part->sentence) - done, error));
}

bool part_replace(Part *part, Outcome *outcome, Error *error) {
  part_free(part);
  *part = (Part){.source = part->source, .sentence = part->sentence};
  if (!LIST_APPEND(part->outcomes, part->outcome_count, outcome, error)) return false;
  *outcome = (Outcome){0};
  return true;
}

void part_free(Part *part) {
  for (int i = 0; i < part->part_count; i++) part_free(&part->parts[i]);
  free(part->parts);
  close_review(part);
  outcomes_free(part->outcomes, part->outcome_count);
  free(part->standins.items);
}
// NOLINTEND(misc-no-recursion)
