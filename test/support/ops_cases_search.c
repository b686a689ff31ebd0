// OP_SELECT, alone and behind the product that makes its logits, and whole searches with
// OP_ADVANCE.
#include <string.h>

#include "test/support/ops_cases.h"

// The few tokens that histories, bans and endings are drawn from. Cases make them likely, so that
// the rules change the result. They are spread over the vocabulary, and include both ends.
enum { FAVOURITES = 6 };

static int32_t favourite(const Search *s, int index) {
  return (int32_t)((int64_t)(s->vocabulary - 1) * index / (FAVOURITES - 1));
}

static int32_t *draw_favourites(Rig *rig, const char *name, int count) {
  int32_t *ids = rig_integers(rig, name, count, FAVOURITES);
  for (int i = 0; i < count; i++) ids[i] = favourite(&rig->search, ids[i]);
  return ids;
}

static void favour(const Search *s, float *logits, float amount) {
  for (int i = 0; i < FAVOURITES; i++) logits[favourite(s, i)] += amount;
}

enum { LIST_CAPACITY = 64, MOST_TOPS = 5 };

typedef struct {
  Rig *rig;
  int32_t *words;
  int count;
} List;

static Sublist add_favourites(List *list, int count) {
  Sublist part = {list->count, count};
  while (count-- > 0)
    list->words[list->count++] = favourite(&list->rig->search, rig_below(list->rig, FAVOURITES));
  return part;
}

// Of `sizes[i]` favourites each.
static Sublist add_sequences(List *list, const int *sizes, int count) {
  Sublist part = {list->count, count};
  list->words[part.first] = list->count += count + 1;
  for (int i = 0; i < count; i++) {
    add_favourites(list, sizes[i]);
    list->words[part.first + i + 1] = list->count;
  }
  return part;
}

static void add_bans(List *list, Rules *r) {
  r->no_repeat_ngram = 3;
  r->suppressed = add_favourites(list, 1);
  r->first_suppressed = add_favourites(list, 2);
  r->banned = add_sequences(list, (int[]){1, 2, 2, 3}, 4);
}

// Two sequences end in each of three favourites.
static void add_biases(List *list, Rules *r) {
  r->presence_penalty = 0.7F;
  r->frequency_penalty = 0.3F;
  r->biased = add_sequences(list, (int[]){2, 3, 3, 3, 4, 2}, 6);
  for (int i = 0; i < r->biased.count; i++) {
    int32_t *end = list->words + list->words[r->biased.first + i + 1];
    float bias = i % 3 ? 1.1F + (float)i : -2.3F;
    end[-2] = favourite(&list->rig->search, i / 2 * 2);
    memcpy(end - 1, &bias, sizeof bias);
  }
}

// A token's text is one or two of three letters, and every fourth token is special.
static void add_texts(Rig *rig, Search *s) {
  int count = s->text_count = s->vocabulary - 1;
  char *texts = rig_words(rig, "texts", (size_t)(count + 1) / 2 * 4);
  uint8_t *special = rig_words(rig, "special", (size_t)(count + 3) / 4 * 4);
  int32_t *starts = rig_integers(rig, "text starts", count + 1, 1);
  for (int i = 0; i < count; i++) {
    starts[i + 1] = starts[i] + 1 + i % 2;
    for (int at = starts[i]; at < starts[i + 1]; at++) texts[at] = (char)('a' + rig_below(rig, 3));
    special[i] = i % 4 == 3;
  }
  s->texts = texts, s->text_starts = starts, s->special = special;
}

static void add_stops(List *list, Rules *r) {
  r->stops = add_sequences(list, (int[]){3, 4}, 2);
  for (int at = list->words[r->stops.first]; at < list->count; at++)
    list->words[at] = 'a' + rig_below(list->rig, 3);
}

static Rules make_rules(Rig *rig, const SelectShape *shape, int slot, int length) {
  const Search *s = &rig->search;
  bool mixed = shape->features & PER_SLOT;
  int on = shape->features & (mixed ? rig_below(rig, PER_SLOT) : -1);
  Rules r = {.min_length = on & BANS ? length + slot % 2 : 0,
             .max_length = length + 1 + slot % 3,
             .n_best = s->beams,
             .keep = s->keep - (mixed && s->beam_search ? slot % 2 * s->beams : 0),
             .length_penalty = mixed && slot % 2 ? 1 : 0.8F,
             .renormalize = (on & RENORMALIZE) != 0,
             .sample = s->samples && !(mixed && slot % 3 == 0),
             .top_count = on & TOPS ? MOST_TOPS - slot % 3 : 0,
             .guided = shape->features & MASKS && !(mixed && slot % 3 == 1),
             .reweighs = (on & (PENALTY | BIASES)) != 0,
             .repetition_penalty = on & PENALTY ? 1.3F : 1,
             .top_k = shape->top_k,
             .temperature = shape->temperature,
             .top_p = shape->top_p > 0 ? shape->top_p : 1,
             .typical_p = on & TYPICAL ? 0.4F : 1,
             .deepest = on & MIN_P ? 1.5F : INFINITY,
             .forced_first_id = on & FORCED ? 3 : -1,
             .end_count = 1,
             .forced_last_count = (on & FORCED) != 0,
             .end_ids = {favourite(s, 2)},
             .forced_last_ids = {favourite(s, 2)},
             .seed = 7,
             .stream = (uint64_t)slot};
  List list = {rig, s->lists + (int64_t)slot * LIST_CAPACITY, 0};
  if (on & BANS) add_bans(&list, &r);
  if (on & BIASES) add_biases(&list, &r);
  if (on & STOPS) add_stops(&list, &r);
  return r;
}

static void add_slots(Rig *rig, Search *s, const SelectShape *shape, int longest) {
  int slots = shape->requests + 1;
  s->slots = rig_words(rig, "search slots", slots * sizeof *s->slots);
  s->lists = rig_integers(rig, "lists", slots * LIST_CAPACITY, 1);
  s->lengths = rig_integers(rig, "search lengths", slots * s->beams, 1);
  for (int i = 0; i < slots; i++) {
    int prompt = i % 2 ? 3 : 1, length = prompt + (i % 4 < 2 ? rig_below(rig, longest - 3) : i % 3);
    s->slots[i] = (Slot){
        .length = length,
        .prompt_length = prompt,
        .known_length = shape->features & PER_SLOT && s->beams == 1 && i % 5 == 4 ? length + 1 : 0,
        .rules = make_rules(rig, shape, i, length)};
    for (int b = 0; b < s->beams; b++) s->lengths[i * s->beams + b] = (i + b) % 7 == 6 ? 0 : length;
  }
}

// Slots differ in their openings, and histories mix text with rising times in every pattern.
static void add_speech(Rig *rig, Search *s, int slots) {
  int zero = s->vocabulary - (s->vocabulary > 5000 ? 1501 : s->vocabulary / 4);
  s->silences = rig_vector(rig, "silences", slots, 0, 1);
  for (int i = 0; i < slots; i++) {
    Slot *slot = &s->slots[i];
    slot->rules.speech =
        (SpeechRules){.silence_id = favourite(s, 1),
                      .opening_count = i / 4 % 4,
                      .opening = {i % 3 ? 5 : LIKELIEST_LANGUAGE, LIKELIEST_LANGUAGE, 6},
                      .first_language = 10,
                      .language_count = 20,
                      .first_time = i % 7 == 5 ? 0 : zero,
                      .latest_start = i % 5 ? 10 : 2000};
    for (int b = 0; b < s->beams; b++) {
      int32_t *history = s->history + (i * s->beams + b) * s->capacity;
      for (int at = 0; at < s->capacity; at++)
        if (rig_below(rig, 2))
          history[at] = zero + at * (s->vocabulary - zero) / s->capacity;
        else
          history[at] %= zero;
    }
  }
}

// Rows allow nearly all tokens, half of them, a few, one, or none.
static void add_masks(Rig *rig, Search *s, int states) {
  int words = mask_words(s);
  s->moves = rig_words(rig, "moves", sizeof *s->moves * states);
  s->masks = rig_words(rig, "masks", sizeof *s->masks * rig->extent.rows * words);
  for (int row = 0; row < rig->extent.rows; row++) {
    uint32_t *mask = s->masks + (int64_t)row * words;
    const int draws[] = {4 * s->vocabulary, s->vocabulary / 2, 12, 1, 3 * s->vocabulary, 0};
    for (int i = 0; i < draws[row % COUNT_OF(draws)]; i++) {
      int token = rig_below(rig, s->vocabulary);
      mask[token / 32] |= 1U << token % 32;
    }
  }
}

void make_search(Rig *rig, const SelectShape *shape, int longest) {
  Search *s = &rig->search;
  bool beam_search = shape->beams > 1 && shape->temperature == 0;
  *s = (Search){.vocabulary = shape->vocabulary,
                .beams = shape->beams,
                .beam_search = beam_search,
                .samples = shape->temperature > 0,
                .capacity = longest + 1,
                .list_capacity = LIST_CAPACITY,
                .keep = beam_search ? 2 * shape->beams : 1,
                .top_capacity = shape->features & TOPS ? MOST_TOPS : 0};
  int states = (shape->requests + 1) * s->beams;
  if (shape->features & STOPS) add_texts(rig, s);
  if (shape->features & MASKS) add_masks(rig, s, states);
  add_slots(rig, s, shape, longest);
  s->history = draw_favourites(rig, "history", states * s->capacity);
  if (shape->features & SPEECH) add_speech(rig, s, shape->requests + 1);
  if (shape->features & (PENALTY | BIASES))
    s->saved_logits = rig_rows(rig, "saved logits", DTYPE_F32, states, SAVED_STRIDE(s)).data;
  if (shape->features & TOPS) {
    s->tops = rig_words(rig, "tops", sizeof *s->tops * states * s->capacity * MOST_TOPS);
    s->links = rig_words(rig, "links", sizeof *s->links * states * s->capacity);
  }
  s->candidates = rig_words(rig, "candidates", sizeof *s->candidates * states * s->keep);
  rig->buffers[rig->buffer_count - 1].stride = 3L * s->keep;
}

static void shape_logits(Rig *rig, const SelectShape *shape, float *logits, int row) {
  const float spoilers[] = {NAN, INFINITY, -INFINITY};
  int count = shape->vocabulary;
  if (shape->features & (BANS | PENALTY | BIASES)) favour(&rig->search, logits, 7);
  for (int i = 0; shape->features & TIES && i < count; i++)
    logits[i] = row % 3 == 1 ? 2 : floorf(logits[i]);
  for (int i = 0; shape->features & RISING && i < count; i++)
    logits[i] = (float)(row % 2 ? i : -i) / 1024;
  if (shape->features & SPOILT && row % 2)
    logits[row % 4 == 1 ? count - 1 : rig_below(rig, count)] = spoilers[row % 3];
}

static void build_select(Rig *rig, const void *data) {
  const SelectShape *shape = data;
  SearchOp op = {.map = make_row_map(rig, shape->requests, shape->beams, 40),
                 .search = &rig->search};
  make_search(rig, shape, 40);
  op.logits = rig_rows(rig, "logits", DTYPE_F32, rig->extent.rows, padded_to_64(shape->vocabulary));
  rig_fill(rig, op.logits, rig->extent.rows, shape->vocabulary, -3, 2);
  for (int r = 0; r < rig->extent.rows; r++)
    shape_logits(rig, shape, rows_from(op.logits, r, 0).data, r);
  rig_add(rig, (Op){.kind = OP_SELECT, .search = op});
}

// The inputs are already in the back end's type, so the logits are as good as fp32 in any type.
static void build_logits_select(Rig *rig, const void *data) {
  enum { WIDTH = 128 };
  const SelectShape *shape = data;
  SearchOp op = {.map = make_row_map(rig, shape->requests, shape->beams, 40),
                 .search = &rig->search};
  make_search(rig, shape, 40);
  float *bias = rig_vector(rig, "bias", shape->vocabulary, 0, 1);
  favour(&rig->search, bias, 6);
  LinearOp linear = {.weight = rig_matrix(rig, shape->vocabulary, WIDTH, false),
                     .scale = 1,
                     .bias = bias,
                     .transient = shape->flags & CASE_SPARSE};
  linear.in = rig_random_rows(rig, "in", rig->type, rig->extent.rows, WIDTH);
  linear.out = op.logits =
      rig_rows(rig, "logits", DTYPE_F32, rig->extent.rows, padded_to_64(shape->vocabulary));
  rig_add(rig, (Op){.kind = OP_LINEAR, .linear = linear});
  rig_add(rig, (Op){.kind = OP_SELECT, .search = op});
}

typedef struct {
  SelectShape select;
  BeamRule rule;
} SearchShape;

enum { SEARCH_LENGTH = 14 };

static void start_search(Rig *rig, Search *s, int slots, BeamRule rule) {
  int states = slots * s->beams;
  s->page_capacity = s->capacity * s->beams / PAGE_CELLS + 2;
  s->pages = rig_integers(rig, "pages", slots * s->page_capacity, 1000);
  s->live = rig_words(rig, "live", states * sizeof *s->live);
  s->pool = rig_words(rig, "pool", states * sizeof *s->pool);
  s->results = rig_words(rig, "results", states * sizeof *s->results);
  s->outcomes = rig_words(rig, "outcomes", slots * sizeof *s->outcomes);
  s->tokens = rig_integers(rig, "tokens", states, s->vocabulary);
  s->cells = rig_integers(rig, "cells", states * s->capacity, 1000);
  s->pool_ids = rig_integers(rig, "pool ids", states * s->capacity, 1);
  s->result_ids = rig_integers(rig, "result ids", states * s->capacity, 1);
  for (int row = 0; row < states; row++) {
    Slot *slot = &s->slots[row / s->beams];
    slot->length = slot->prompt_length;
    slot->rules.rule = (int32_t)rule;
    slot->rules.early_stopping = row / s->beams % 3;
    slot->rules.streams = s->beams == 1;
    slot->rules.min_length = 4;
    slot->rules.max_length = SEARCH_LENGTH - row / s->beams % 3;
    slot->known_length = slot->known_length ? slot->length + 3 : 0;
    bool absent = s->beam_search && row % s->beams;
    s->live[row] = (Beam){.count = absent ? -1 : 0};
    s->lengths[row] = absent ? 0 : slot->length;
  }
}

// The model is an embedding: the logits are the last token's row plus its position's.
static void build_search(Rig *rig, const void *data) {
  const SearchShape *shape = data;
  Search *s = &rig->search;
  RowMap map = make_row_map(rig, shape->select.requests, shape->select.beams, SEARCH_LENGTH);
  make_search(rig, &shape->select, SEARCH_LENGTH);
  start_search(rig, s, shape->select.requests + 1, shape->rule);
  float *bias = rig_vector(rig, "bias", s->vocabulary, 0, 0.1F);
  favour(s, bias, 3);
  EmbedOp embed = {.table = rig_matrix(rig, s->vocabulary, s->vocabulary, false),
                   .map = map,
                   .tokens = s->tokens,
                   .positions = s->lengths,
                   .scale = 16,
                   .pad_token = -1,
                   .bias = bias};
  embed.position_table = rig_vector(rig, "position table", SEARCH_LENGTH * s->vocabulary, 0, 1);
  embed.out = rig_rows(rig, "logits", DTYPE_F32, rig->extent.rows, padded_to_64(s->vocabulary));
  rig_add(rig, (Op){.kind = OP_EMBED, .embed = embed});
  rig_add(rig, (Op){.kind = OP_SELECT, .search = {embed.out, map, s}});
  rig_add(rig, (Op){.kind = OP_ADVANCE, .search = {embed.out, map, s}});
  rig->steps = SEARCH_LENGTH;
}

enum { EVERY_EDIT = BANS | PENALTY | FORCED | BIASES | TOPS };

// {flags, vocabulary, requests, beams, features, top_k, top_p, temperature}
static const SelectShape SELECTS[] = {
    {CASE_SMALL, 7, 6, 4, BANS, 0, 0, 0},
    {0, 7, 12, 1, BANS | PENALTY | RENORMALIZE, 0, 0, 0},
    {0, 64, 2, 64, PLAIN, 0, 0, 0},
    {CASE_SMALL, 1000, 12, 4, BANS | PENALTY | FORCED, 0, 0, 0},
    {0, 1000, 12, 5, BANS | RENORMALIZE | FORCED, 0, 0, 0},
    {CASE_SMALL, 5003, 4, 1, PLAIN, 0, 0, 0},
    {0, 5003, 12, 1, BANS | PENALTY | FORCED, 0, 0, 0},
    {CASE_SMALL, 5003, 2, 4, TIES, 0, 0, 0},
    {0, 5003, 1, 64, TIES | BANS, 0, 0, 0},
    {0, 5003, 2, 16, RISING, 0, 0, 0},
    {CASE_SMALL, 5003, 5, 4, SPOILT, 0, 0, 0},
    {0, 32128, 1, 4, PLAIN, 0, 0, 0},
    {CASE_BIG, 32768, 8, 4, BANS, 0, 0, 0},
    {0, 50257, 6, 1, TIES | SPOILT, 0, 0, 0},
    {0, 128257, 1, 5, BANS | PENALTY | RENORMALIZE, 0, 0, 0},
    {CASE_BIG, 256206, 1, 4, PLAIN, 0, 0, 0},
    {0, 7, 64, 1, BANS, 50, 0, 1},
    {CASE_SMALL, 300, 64, 1, PLAIN, 3, 0, 4},
    {0, 300, 64, 1, PLAIN, 1, 0, 1},
    {0, 300, 64, 1, PLAIN, 0, 0.001F, 1},
    {CASE_SMALL, 300, 64, 1, PLAIN, 0, 0.2F, 1},
    {0, 1000, 128, 1, PLAIN, 8, 0.5F, 2},
    {0, 1000, 64, 1, TIES, 5, 0, 1.5F},
    {0, 1000, 64, 1, BANS | PENALTY | FORCED | RENORMALIZE, 20, 0.9F, 0.7F},
    {CASE_SMALL, 5003, 8, 1, SPOILT, 0, 0, 1},
    {0, 5003, 32, 1, PLAIN, 2000, 0.6F, 3},
    {0, 50257, 8, 1, PLAIN, 50, 0.95F, 0.8F},
    {0, 128257, 4, 1, PLAIN, 0, 0.5F, 1},
    {CASE_SMALL, 1000, 12, 1, BIASES | TOPS, 0, 0, 0},
    {0, 4, 12, 1, TOPS, 0, 0, 0},
    {0, 50257, 3, 4, TOPS | TIES, 0, 0, 0},
    {0, 5003, 24, 4, EVERY_EDIT | RENORMALIZE | PER_SLOT, 0, 0, 0},
    {0, 1000, 64, 1, MIN_P, 0, 0, 1.5F},
    {CASE_SMALL, 1000, 32, 1, TYPICAL, 0, 0, 1},
    {0, 50257, 8, 1, TYPICAL | TOPS, 200, 0, 2},
    {CASE_SMALL, 1000, 96, 1, EVERY_EDIT | MIN_P | TYPICAL | PER_SLOT, 30, 0.9F, 1.4F},
    {0, 5003, 12, 1, TIES | PER_SLOT, 5, 0, 1},
    {0, 1000, 9, 5, BIASES, 20, 0, 2},
    {CASE_SMALL, 1000, 64, 1, SPEECH, 0, 0, 0},
    {0, 1000, 32, 3, SPEECH | BANS, 0, 0, 0},
    {0, 1000, 48, 1, SPEECH, 50, 0, 0.8F},
    {0, 51866, 16, 1, SPEECH, 0, 0, 0},
    {CASE_SMALL, 1000, 12, 1, MASKS | BANS | TOPS, 0, 0, 0},
    {0, 5003, 12, 3, MASKS | EVERY_EDIT | RENORMALIZE | PER_SLOT, 0, 0, 0},
    {CASE_SMALL, 1001, 36, 1, MASKS | PER_SLOT, 20, 0.9F, 1},
    {0, 128257, 6, 1, MASKS, 0, 0.8F, 1},
    {0, 128257, 3, 2, MASKS, 0, 0, 0},
};

static const SelectShape AFTER_LOGITS[] = {
    {CASE_SMALL, 5003, 1, 4, BANS | PENALTY, 0, 0, 0},
    {0, 32128, 1, 1, BANS, 0, 0, 0},
    {0, 5003, 8, 4, BANS | RENORMALIZE | FORCED, 0, 0, 0},
    {0, 4096, 32, 4, BANS, 0, 0, 0},
    {CASE_SMALL, 1001, 80, 4, PENALTY, 0, 0, 0},
    {0, 130, 2, 64, BANS, 0, 0, 0},
    {0, 5003, 20, 2, SPEECH, 0, 0, 0},
    {0, 5003, 16, 1, BANS | PENALTY, 40, 0.9F, 1.2F},
    {0, 5003, 80, 1, EVERY_EDIT | PER_SLOT, 40, 0, 1},
    {CASE_BIG | CASE_SPARSE | CASE_SMALL, 33001, 130, 4, BANS | FORCED, 0, 0, 0},
    {CASE_BIG | CASE_SPARSE, 17000, 1030, 1, PLAIN, 0, 0, 0},
    {CASE_BIG | CASE_SPARSE, 33001, 104, 5, BANS | PENALTY | RENORMALIZE | PER_SLOT, 0, 0, 0},
};

static const SearchShape SEARCHES[] = {
    {{CASE_SMALL, 97, 5, 4, BANS, 0, 0, 0}, BEAM_TRANSFORMERS},
    {{CASE_SMALL, 64, 5, 1, PENALTY | FORCED, 0, 0, 0}, BEAM_TRANSFORMERS},
    {{0, 128, 16, 3, SPEECH, 0, 0, 0}, BEAM_TRANSFORMERS},
    {{0, 128, 7, 1, SPEECH, 0, 0, 0}, BEAM_TRANSFORMERS},
    {{0, 200, 2, 64, PLAIN, 0, 0, 0}, BEAM_TRANSFORMERS},
    {{0, 128, 40, 5, FORCED, 0, 0, 0}, BEAM_TRANSFORMERS},
    {{0, 97, 9, 1, PLAIN, 10, 0.9F, 1}, BEAM_TRANSFORMERS},
    {{CASE_SMALL, 97, 5, 4, PLAIN, 0, 0, 0}, BEAM_LIGHTSEQ},
    {{0, 97, 5, 3, PLAIN, 0, 0, 0}, BEAM_LIGHTSEQ_GREEDY},
    {{CASE_SMALL, 97, 24, 3, EVERY_EDIT | STOPS | PER_SLOT, 0, 0, 0}, BEAM_TRANSFORMERS},
    {{0, 97, 40, 1, EVERY_EDIT | STOPS | PER_SLOT, 10, 0, 1}, BEAM_TRANSFORMERS},
    {{CASE_SMALL, 97, 6, 4, TOPS | STOPS, 10, 0, 2}, BEAM_TRANSFORMERS},
    {{0, 97, 2, 4, MASKS, 0, 0, 0}, BEAM_TRANSFORMERS},
};

static void add_shape(Cases *table, const char *name, int flags, CaseBuilder *build,
                      const SelectShape *s) {
  static const char *const FEATURES[] = {
      " bans", " penalty", " renormalize", " forced", " ties",  " nan",    " sorted", " biases",
      " tops", " min-p",   " typical",     " stops",  " mixed", " speech", " masks"};
  char features[128] = "", *end = features;
  for (int i = 0; i < COUNT_OF(FEATURES); i++)
    if (s->features >> i & 1) end = stpcpy(end, FEATURES[i]);
  add_case(table, flags | s->flags, build, s, "%s vocabulary=%d n=%d beams=%d%s k=%d p=%g t=%g",
           name, s->vocabulary, s->requests, s->beams, features, s->top_k, s->top_p,
           s->temperature);
}

void add_search_cases(Cases *table) {
  static const char *const RULES[] = {"search", "search-lightseq", "search-lightseq-greedy"};
  for (int i = 0; i < COUNT_OF(SELECTS); i++)
    add_shape(table, "select", CASE_TYPELESS, build_select, &SELECTS[i]);
  for (int i = 0; i < COUNT_OF(AFTER_LOGITS); i++)
    add_shape(table, "logits+select", 0, build_logits_select, &AFTER_LOGITS[i]);
  for (int i = 0; i < COUNT_OF(SEARCHES); i++)
    add_shape(table, RULES[SEARCHES[i].rule], CASE_TYPELESS, build_search, &SEARCHES[i].select);
}
