#include "engine/rules.h"

#include <stdlib.h>

typedef struct {
  int32_t *words;
  int count;
} List;

// So many that a full beam is left even if every beam offers every end token.
static int candidates_kept(const Settings *settings) {
  bool pooled = settings->beams > 1 && settings->beam_rule == BEAM_TRANSFORMERS;
  int ends = settings->end_ids.count;
  return settings->beams * (!pooled ? 1 : ends ? 1 + ends : 2);
}

static bool reweighs(const Settings *settings) {
  return settings->repetition_penalty != 1 || settings->presence_penalty != 0 ||
         settings->frequency_penalty != 0 || settings->biased.count;
}

// An offset takes the place of each sequence's closing -1 or NUL, and each kind has one more.
void rules_measure(const Settings *s, Need *need) {
  need->list = s->suppressed_ids.count + s->avoided_ids.count + s->first_suppressed_ids.count +
               s->banned.count + s->ban_ids.count + s->biased.count + s->biases.count +
               s->stop_strings.size + s->stops.size + 3;
  need->keep = candidates_kept(s);
  need->tops = s->top_logprobs;
  need->samples = s->sample;
  need->reweighs = reweighs(s);
  need->stops = settings_have_stops(s);
}

static void add_ids(List *list, IdList ids) {
  for (int i = 0; i < ids.count; i++) list->words[list->count++] = ids.ids[i];
}

// The sequence that starts at `first`, without its -1.
static IdList sequence_at(IdList sequences, int first) {
  IdList sequence = {sequences.ids + first, 0};
  while (sequence.ids[sequence.count] >= 0) sequence.count++;
  return sequence;
}

static bool is_end_id(const Rules *rules, int32_t id) {
  for (int i = 0; i < rules->end_count; i++)
    if (rules->end_ids[i] == id) return true;
  return false;
}

// Leaves room for the offsets of `count` sequences.
static Sublist begin_sequences(List *list, int count) {
  Sublist part = {list->count, 0};
  if (count) list->words[part.first] = list->count += count + 1;
  return part;
}

static void end_sequence(List *list, Sublist *part) {
  list->words[part->first + ++part->count] = list->count;
}

// A ban of one token needs no look at the history, so it joins the suppressed ones. As in
// transformers, an end token alone cannot be banned.
static void add_bans(List *list, const Settings *settings, Rules *rules) {
  const IdList bans[] = {settings->banned, settings->ban_ids};
  IdList ban;
  int longer = 0;
  add_ids(list, settings->suppressed_ids);
  add_ids(list, settings->avoided_ids);
  for (int i = 0; i < 2; i++)
    for (int at = 0; at < bans[i].count; at += ban.count + 1) {
      ban = sequence_at(bans[i], at);
      longer += ban.count > 1;
      if (ban.count == 1 && !is_end_id(rules, ban.ids[0])) add_ids(list, ban);
    }
  rules->suppressed = (Sublist){0, list->count};
  rules->banned = begin_sequences(list, longer);
  for (int i = 0; i < 2; i++)
    for (int at = 0; at < bans[i].count; at += ban.count + 1) {
      ban = sequence_at(bans[i], at);
      if (ban.count < 2) continue;
      add_ids(list, ban);
      end_sequence(list, &rules->banned);
    }
}

typedef struct {
  int32_t token, first, index;
} Bias;

static int by_token(const void *left, const void *right) {
  const Bias *a = left, *b = right;
  return a->token != b->token ? a->token - b->token : a->index - b->index;
}

static void add_biases(List *list, const Settings *settings, Rules *rules, Bias *order) {
  int count = settings->biases.count;
  for (int i = 0, at = 0; i < count; i++) {
    IdList sequence = sequence_at(settings->biased, at);
    order[i] = (Bias){sequence.ids[sequence.count - 1], at, i};
    at += sequence.count + 1;
  }
  if (count) qsort(order, (size_t)count, sizeof *order, by_token);
  rules->biased = begin_sequences(list, count);
  for (int i = 0; i < count; i++) {
    add_ids(list, sequence_at(settings->biased, order[i].first));
    memcpy(&list->words[list->count++], &settings->biases.values[order[i].index], sizeof(float));
    end_sequence(list, &rules->biased);
  }
}

static void add_stops(List *list, const Settings *settings, Rules *rules) {
  const Strings stops[] = {settings->stop_strings, settings->stops};
  int count = 0;
  for (int i = 0; i < 2; i++) FOR_STRINGS(stop, stops[i]) count++;
  rules->stops = begin_sequences(list, count);
  for (int i = 0; i < 2; i++) {
    FOR_STRINGS(stop, stops[i]) {
      for (const char *byte = stop; *byte; byte++) list->words[list->count++] = (uint8_t)*byte;
      end_sequence(list, &rules->stops);
    }
  }
}

static void set_end_ids(const Settings *settings, int vocabulary, Rules *rules) {
  for (int i = 0; i < settings->end_ids.count; i++)
    if (settings->end_ids.ids[i] < vocabulary)
      rules->end_ids[rules->end_count++] = settings->end_ids.ids[i];
  int32_t *forced = rules->forced_last_ids;
  for (int i = 0; i < settings->forced_last_ids.count; i++) {  // sorted, since they tie
    int at = rules->forced_last_count++;
    for (; at > 0 && forced[at - 1] > settings->forced_last_ids.ids[i]; at--)
      forced[at] = forced[at - 1];
    forced[at] = settings->forced_last_ids.ids[i];
  }
}

int rules_make(const Request *request, const Settings *s, int vocabulary, Rules *rules,
               int32_t *words) {
  const Need *need = &request->ticket.need;
  *rules = (Rules){.min_length = request->ticket.min_length,
                   .max_length = need->max_length,
                   .n_best = s->n_best,
                   .keep = need->keep,
                   .rule = (int32_t)s->beam_rule,
                   .early_stopping = (int32_t)s->early_stopping,
                   .length_penalty = s->length_penalty,
                   .diversity_penalty = s->diversity_penalty,
                   .renormalize = s->renormalize && s->beams > 1,
                   .sample = s->sample,
                   .top_count = s->top_logprobs,
                   .guided = need->guided,
                   .reweighs = need->reweighs,
                   .repetition_penalty = s->repetition_penalty,
                   .presence_penalty = s->presence_penalty,
                   .frequency_penalty = s->frequency_penalty,
                   .no_repeat_ngram = s->no_repeat_ngram,
                   .top_k = s->top_k,
                   .temperature = s->temperature,
                   .top_p = s->top_p,
                   .typical_p = s->typical_p,
                   .deepest = s->sample && s->min_p > 0 ? fabsf(logf(s->min_p)) : INFINITY,
                   .forced_first_id = s->forced_first_id,
                   .speech = s->speech,
                   .seed = s->seed,
                   .stream = request->stream};
  List list = {words, 0};
  set_end_ids(s, vocabulary, rules);
  add_bans(&list, s, rules);
  rules->first_suppressed = (Sublist){list.count, s->first_suppressed_ids.count};
  add_ids(&list, s->first_suppressed_ids);
  add_biases(&list, s, rules, (Bias *)(words + need->list));  // each has added three to the need
  add_stops(&list, s, rules);
  return list.count;
}
