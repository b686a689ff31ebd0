#include "engine/search_tables.h"

#include <string.h>

static const int32_t *upload_ids(Arena *arena, const int32_t *ids, int count) {
  return arena_upload(arena, ids, (size_t)count, sizeof *ids);
}

static bool is_end_id(const Search *s, int32_t id) {
  for (int i = 0; i < s->end_count; i++)
    if (s->end_ids[i] == id) return true;
  return false;
}

// As in transformers, an end token alone cannot be banned.
static void set_banned(Search *s, IdList banned, Arena *arena) {
  int32_t *ids = arena_host(arena, 2 * (size_t)banned.count + 1, sizeof *ids);
  if (!ids) return;
  int32_t *starts = ids + banned.count;
  int count = 0;
  for (int i = 0; i < banned.count; i++) {
    int first = starts[s->banned_count];
    if (banned.ids[i] >= 0)
      ids[count++] = banned.ids[i];
    else if (count == first + 1 && is_end_id(s, ids[first]))
      count = first;
    else if (count > first)
      starts[++s->banned_count] = count;
  }
  s->banned = upload_ids(arena, ids, count);
  s->banned_starts = upload_ids(arena, starts, s->banned_count + 1);
}

static void set_ids(Search *s, const SearchSettings *settings, Arena *arena) {
  for (int i = 0; i < settings->end_ids.count; i++)
    if (settings->end_ids.ids[i] < s->vocabulary)
      s->end_ids[s->end_count++] = settings->end_ids.ids[i];
  for (int i = 0; i < settings->forced_last_ids.count; i++) {  // sorted, since they tie
    int at = s->forced_last_count++;
    for (; at > 0 && s->forced_last_ids[at - 1] > settings->forced_last_ids.ids[i]; at--)
      s->forced_last_ids[at] = s->forced_last_ids[at - 1];
    s->forced_last_ids[at] = settings->forced_last_ids.ids[i];
  }
  s->suppressed_count = settings->suppressed_ids.count;
  s->suppressed = upload_ids(arena, settings->suppressed_ids.ids, s->suppressed_count);
  s->first_suppressed_count = settings->first_suppressed_ids.count;
  s->first_suppressed =
      upload_ids(arena, settings->first_suppressed_ids.ids, s->first_suppressed_count);
  set_banned(s, settings->banned, arena);
}

static void set_stops(Search *s, const JobSettings *settings, Arena *arena) {
  if (settings->stop_count == 0) return;
  int32_t *starts = arena_host(arena, (size_t)settings->stop_count + 1, sizeof *starts);
  if (!starts) return;
  for (int i = 0; i < settings->stop_count; i++)
    starts[i + 1] = starts[i] + (int32_t)strlen(settings->stops[i]);
  char *bytes = arena_host(arena, (size_t)starts[settings->stop_count], 1);
  if (!bytes) return;
  for (int i = 0; i < settings->stop_count; i++)
    memcpy(bytes + starts[i], settings->stops[i], (size_t)(starts[i + 1] - starts[i]));
  TokenTexts texts = settings->token_texts;
  s->stop_count = settings->stop_count;
  s->stops = arena_upload(arena, bytes, (size_t)starts[s->stop_count], 1);
  s->stop_starts = upload_ids(arena, starts, s->stop_count + 1);
  s->text_count = texts.count;
  s->texts = arena_upload(arena, texts.bytes, (size_t)texts.starts[texts.count], 1);
  s->text_starts = upload_ids(arena, texts.starts, texts.count + 1);
}

static void set_length_divisors(Search *s, float penalty, Arena *arena) {
  float *divisors = arena_host(arena, (size_t)s->capacity, sizeof *divisors);
  if (!divisors) return;
  for (int n = 0; n < s->capacity; n++) {
    double divisor =
        s->rule == BEAM_TRANSFORMERS ? pow(n, penalty) : pow((n + 5) / 6.0, fmax(penalty, 0));
    divisors[n] = s->beams == 1 || n == 0 ? 1 : (float)fmin(fmax(divisor, 1e-30), 1e30);
  }
  s->length_divisors = arena_upload(arena, divisors, (size_t)s->capacity, sizeof *divisors);
}

static void allocate_tables(Search *s, size_t slots, Arena *arena) {
  size_t rows = slots * (size_t)s->beams, positions = rows * (size_t)s->capacity;
  size_t results = slots * (size_t)s->n_best;
  s->slots = arena_device(arena, slots, sizeof *s->slots);
  s->pages = arena_device(arena, slots * (size_t)s->page_capacity, sizeof *s->pages);
  s->live = arena_device(arena, rows, sizeof *s->live);
  s->lengths = arena_device(arena, rows, sizeof *s->lengths);
  s->tokens = arena_device(arena, rows, sizeof *s->tokens);
  s->history = arena_device(arena, positions, sizeof *s->history);
  s->cells = arena_device(arena, positions, sizeof *s->cells);
  if (s->repetition_penalty != 1)
    s->saved_logits = arena_device(arena, positions, sizeof *s->saved_logits);
  s->candidates = arena_device(arena, rows * (size_t)s->keep, sizeof *s->candidates);
  s->pool = arena_device(arena, rows, sizeof *s->pool);
  if (s->beams > 1) s->pool_ids = arena_device(arena, positions, sizeof *s->pool_ids);
  s->outcomes = arena_shared(arena, slots, sizeof *s->outcomes);
  s->results = arena_shared(arena, results, sizeof *s->results);
  s->result_ids = arena_shared(arena, results * (size_t)s->capacity, sizeof *s->result_ids);
}

Search search_tables_create(Job *job) {
  const SearchSettings *settings = &job->settings.search;
  Search s = {.vocabulary = job->engine->model->spec.decoder.vocabulary,
              .beams = settings->beams,
              .n_best = settings->n_best,
              .keep = settings->beams,
              .rule = settings->beam_rule,
              .early_stopping = settings->early_stopping,
              .longer_is_better = settings->length_penalty > 0,
              .renormalize = settings->renormalize && settings->beams > 1,
              .sample = settings->sample,
              .streaming = job->settings.progress && settings->beams == 1,
              .diversity_penalty = settings->diversity_penalty,
              .repetition_penalty = settings->repetition_penalty,
              .top_p = settings->top_p,
              .temperature = settings->temperature,
              .top_k = settings->top_k,
              .no_repeat_ngram = settings->no_repeat_ngram,
              .capacity = job->capacity.largest.max_length,
              .page_capacity = job->capacity.largest.pages};
  // So many that a full beam is left even if every beam offers every end token.
  if (s.beams > 1 && s.rule == BEAM_TRANSFORMERS) s.keep *= max_int(2, 1 + settings->end_ids.count);
  set_ids(&s, settings, &job->arena);
  set_stops(&s, &job->settings, &job->arena);
  set_length_divisors(&s, settings->length_penalty, &job->arena);
  allocate_tables(&s, (size_t)job->capacity.requests, &job->arena);
  return s;
}
