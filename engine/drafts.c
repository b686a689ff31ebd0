// Steps that check drafts. Each request has a row for its last token and one for each draft after
// it; a draft stands while it is the token that the row before it has chosen, so the tokens are
// those of plain steps. The host makes the drafts, and so waits for each such step. It takes one
// only when its counts say that the tokens to be gained outweigh the extra rows.
#include "engine/generator.h"

enum { USUAL_DRAFTS = 4, MOST_DRAFTING_SEATS = 96, LONGEST_PAUSE = 512, LONGEST_ECHO_PAUSE = 16 };
static const float MODEL_BELIEF = 0.7F;

bool drafts_suit(const Engine *engine, const Request *request, LaneKey key) {
  if (key.kind != REQUEST_GENERATE || key.width > 1 || request->guide) return false;
  return engine->draft ? draft_model_reaches(engine->draft, &request->ticket.need)
                       : engine->options.ngram_drafts;
}

static bool always_drafts(const Generator *g) { return g->lane->engine->options.draft_tokens > 0; }

void drafts_compile(Generator *g, Arena *arena) {
  const Engine *engine = g->lane->engine;
  Drafts *d = &g->drafts;
  d->most = always_drafts(g) ? engine->options.draft_tokens : USUAL_DRAFTS;
  d->most_seats = g->capacity.requests;
  if (!always_drafts(g)) d->most_seats = min_int(d->most_seats, MOST_DRAFTING_SEATS);
  int width = d->most + 1, groups = arena->backend->calls->round_count(d->most_seats);
  size_t rows = (size_t)g->capacity.requests * (size_t)width;
  Search *s = &d->selecting;
  *s = d->advancing = g->search;
  s->chained = true;
  s->beams = d->advancing.keep = width;
  s->lengths = arena_device(arena, rows, sizeof *s->lengths);
  d->advancing.drafts = s->tokens = arena_device(arena, rows, sizeof *s->tokens);
  d->advancing.candidates = s->candidates = arena_device(arena, rows, sizeof *s->candidates);
  if (s->saved_logits)
    s->saved_logits = arena_device(arena, rows, (size_t)SAVED_STRIDE(s) * sizeof(float));
  d->advancing.accepted = arena_shared(arena, (size_t)g->capacity.requests, sizeof(int32_t));
  d->tables = g->tables;
  d->tables.capacity = (Extent){groups * width, groups, g->tables.capacity.longest};
  d->tables.map.beams = width;
  d->tables.search = s;
  d->tables.advancing = &d->advancing;
  d->check = program_step(arena, &engine->network, &d->tables).whole;
  if (engine->draft) draft_model_compile(g, arena);
}

// Whether so many requests get their tokens sooner, if `gain` drafts are accepted among them.
static bool pays(const Generator *g, int seats, float gain) {
  int free_rows = backend_of(g)->limits.free_rows, most = g->drafts.most;
  float plain = (float)(free_rows + seats);
  float drafting = ((float)most + 0.5F) * g->lane->engine->draft_share * plain;
  return ((float)seats + gain) * plain >
         (float)seats * ((float)(free_rows + seats * (most + 1)) + drafting);
}

// A lane always tries drafts once, so that the user learns how good they are.
bool drafts_due(Generator *g) {
  DraftRecord *record = &g->lane->draft_record;
  int seats = g->lane->running;
  if (!g->lane->key.drafts || seats == 0 || seats > g->drafts.most_seats) return false;
  if (record->pause > 0) return record->pause--, false;
  return always_drafts(g) || !record->tried || pays(g, seats, (float)(seats * g->drafts.most));
}

// Where the vocabulary is one, an output may copy its source.
static int source_ids(const Generator *g, const Seat *seat) {
  const ModelSpec *spec = &g->lane->engine->model->spec;
  return spec->encoder.vocabulary == spec->decoder.vocabulary ? seat->request->input.count : 0;
}

int32_t *seat_ids(const Generator *g, int slot) {
  int64_t stride = g->capacity.largest.source + g->search.capacity;
  return g->sequences + slot * stride + source_ids(g, &g->seats[slot]);
}

static void read_new_ids(Generator *g, int slot) {
  Seat *seat = &g->seats[slot];
  int32_t *ids = seat_ids(g, slot);
  const int32_t *written = g->search.result_ids + (int64_t)slot * g->search.capacity;
  int *known = &seat->drafts.known, source = source_ids(g, seat);
  if (*known == 0) {
    *known = request_known_rows(seat->request) + 1;
    request_read_ids(g->lane->engine->model, seat->request, 0, *known, ids);
    if (source) memcpy(ids - source, seat->request->input.ids, (size_t)source * sizeof *ids);
  }
  for (; *known < seat_length(g, seat); ++*known)
    ids[*known] = written[*known - seat->need.prompt - 1];
}

// As many drafts as its length limit and the spare pages allow. While tokens that were reported
// before come again, the history already holds them.
static bool make_room(Generator *g, int slot, Error *error) {
  Seat *seat = &g->seats[slot];
  int length = seat_length(g, seat), steps = length - seat->need.prompt;
  int count = min_int(g->drafts.most, seat->need.max_length - length - 1);
  if (steps <= seat->request->streamed.count) count = 0;
  int pages = pages_for(&seat->need, 1, steps + count);
  if (pages > seat->page_count + engine_spare_pages(g->lane->engine)) {
    pages = seat->page_count;
    while (pages_for(&seat->need, 1, steps + count) > pages) count--;
  }
  seat->drafts.count = count;
  return (pages <= seat->page_count || holding_raise(g, slot, pages, error)) &&
         holding_view(g, slot, length - 1, 0, pages, error);
}

// Returns how many of the drafts are likely to stand.
static float draft_by_echo(Generator *g, int slot) {
  SeatDrafts *notes = &g->seats[slot].drafts;
  Odds *odds = g->lane->draft_record.echoes;
  int source = source_ids(g, &g->seats[slot]), length = source + notes->known;
  int32_t *ids = seat_ids(g, slot) - source;
  echo_follow(&notes->echo, ids, length, odds);
  if (!notes->echo.matched && !always_drafts(g)) notes->count = 0;
  int next = notes->echo.matched ? notes->echo.next : length - 1;
  for (int i = 0; i < notes->count; i++) {
    ids[length + i] = ids[next + i];
    if (ids[length + i] >= g->search.vocabulary) notes->count = i;  // a source's padding
  }
  return echo_promise(&notes->echo, notes->count, odds);
}

// Looking costs nothing unless it keeps the device waiting.
static bool draft_by_echoes(Generator *g) {
  DraftRecord *record = &g->lane->draft_record;
  float gain = 0;
  for (int i = 0; i < g->active_count; i++) gain += draft_by_echo(g, g->active[i]);
  bool worth = always_drafts(g) || (record->tried ? pays(g, g->active_count, gain) : gain > 0);
  record->failures = worth ? 0 : min_int(record->failures + 1, 4 * LONGEST_ECHO_PAUSE);
  if (backend_of(g)->run_ahead) record->pause = record->failures / 4;
  return worth;
}

bool drafts_propose(Generator *g, Extent extent, bool *worth, Error *error) {
  *worth = false;
  if (g->active_count > g->drafts.most_seats) return true;
  for (int i = 0; i < g->active_count; i++) {
    read_new_ids(g, g->active[i]);
    if (!make_room(g, g->active[i], error)) return false;
    *worth |= g->seats[g->active[i]].drafts.count > 0;
  }
  if (*worth && g->lane->engine->draft) return draft_model_propose(g, extent, error);
  *worth = *worth && draft_by_echoes(g);
  return true;
}

Extent drafts_extent(const Generator *g, Extent plain, int width) {
  return (Extent){plain.sequences * width, plain.sequences,
                  min_int(plain.longest + g->drafts.most, g->tables.capacity.longest)};
}

bool drafts_put_rows(Generator *g, int slot, int first, int count, Error *error) {
  const Search *s = &g->drafts.selecting;
  int32_t tokens[MAX_DRAFTS + 1], lengths[MAX_DRAFTS + 1];
  for (int i = 0; i < s->beams; i++) {
    tokens[i] = i < count ? seat_ids(g, slot)[first + i] : NO_TOKEN;
    lengths[i] = i < count ? first + i + 1 : 0;
  }
  return put_ints(g, s->tokens + (int64_t)slot * s->beams, tokens, s->beams, error) &&
         put_ints(g, s->lengths + (int64_t)slot * s->beams, lengths, s->beams, error);
}

static bool put_drafts(Generator *g, int slot, Error *error) {
  int length = g->seats[slot].drafts.known, count = g->seats[slot].drafts.count;
  return drafts_put_rows(g, slot, length - 1, count + 1, error) &&
         put_cells(g, slot, slot, length, length + count, error) &&
         put_ints(g, g->search.history + (int64_t)slot * g->search.capacity + length,
                  seat_ids(g, slot) + length, count, error);
}

static void note_accepted(Generator *g, int slot) {
  Seat *seat = &g->seats[slot];
  SeatDrafts *notes = &seat->drafts;
  EngineStatus *status = &g->lane->engine->status;
  int accepted = g->drafts.advancing.accepted[slot];
  seat->first_step -= accepted;
  status->drafts += notes->count;
  status->accepted_drafts += accepted;
  notes->cached = min_int(notes->cached, notes->known + accepted);
  odds_note(&g->lane->draft_record.model, accepted, accepted + (accepted < notes->count));
}

// A draft model's odds are known only by trying, so it is tried again ever more rarely.
static void judge_model(Generator *g) {
  DraftRecord *record = &g->lane->draft_record;
  float chance = 1, gain = 0;
  for (int i = 0; i < g->drafts.most; i++)
    gain += chance *= odds_chance(record->model, MODEL_BELIEF);
  bool worth = always_drafts(g) || pays(g, g->active_count, (float)g->active_count * gain);
  record->pause = record->failures = worth ? 0 : min_int(2 * record->failures + 4, LONGEST_PAUSE);
}

bool drafts_check(Generator *g, Extent extent, Error *error) {
  Engine *engine = g->lane->engine;
  for (int i = 0; i < g->active_count; i++)
    if (!put_drafts(g, g->active[i], error)) return false;
  extent = drafts_extent(g, extent, g->drafts.most + 1);
  if (!engine_run(engine, g->drafts.check, extent, RUN_STEP, error) || !engine_sync(engine, error))
    return false;
  for (int i = 0; i < g->active_count; i++) note_accepted(g, g->active[i]);
  g->lane->draft_record.tried = true;
  if (engine->draft) judge_model(g);
  return true;
}
