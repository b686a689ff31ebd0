// A generating lane's memory: the tables that hold its requests, and the programs that step them.
#include "engine/generator.h"

typedef enum { ON_HOST, ON_DEVICE, SHARED } Place;

// Every slot has `rows` rows of `bytes`. Only those can differ between two sizes of a lane.
typedef struct {
  void *pointer;  // the address of the table's pointer
  Place place;
  size_t rows, bytes;
  bool lasts;  // what it holds outlives a step
} Table;

enum { TABLE_COUNT = 25 };

static void list_tables(const Generator *generator, Table tables[TABLE_COUNT]) {
  Generator *g = (Generator *)generator;
  Search *s = &g->search;
  Need largest = g->capacity.largest;
  size_t beams = (size_t)s->beams, length = (size_t)s->capacity, word = sizeof(int32_t);
  size_t pages = (size_t)s->page_capacity * word, tops = (size_t)s->top_capacity;
  bool drafts = g->lane->key.drafts;
  bool hears = g->lane->engine->model->spec.encoder.input == INPUT_AUDIO;
  size_t mask = largest.guided ? (size_t)mask_words(s) * word : 0;
  const Table all[] = {
      {&g->seats, ON_HOST, 1, sizeof(Seat), true},
      {&g->seat_pages, ON_HOST, 1, pages, true},
      {&g->sequences, ON_HOST, 1, drafts ? ((size_t)largest.source + length) * word : 0, true},
      {&g->tables.source_lengths, ON_DEVICE, 1, word, true},
      {&g->tables.source_cells, ON_DEVICE, 1, (size_t)largest.source * word, true},
      {&s->slots, ON_DEVICE, 1, sizeof(Slot), true},
      {&s->lists, ON_DEVICE, 1, (size_t)s->list_capacity * word, true},
      {&s->pages, ON_DEVICE, 1, pages, true},
      {&s->live, ON_DEVICE, beams, sizeof(Beam), true},
      {&s->lengths, ON_DEVICE, beams, word, true},
      {&s->tokens, ON_DEVICE, beams, word, true},
      {&s->history, ON_DEVICE, beams, length * word, true},
      {&s->cells, ON_DEVICE, beams, length * word, true},
      {&s->saved_logits, ON_DEVICE, beams, largest.reweighs ? (size_t)SAVED_STRIDE(s) * word : 0,
       false},
      {&s->candidates, ON_DEVICE, beams, (size_t)s->keep * sizeof(Candidate), false},
      {&s->pool, ON_DEVICE, beams, sizeof(Beam), true},
      {&s->pool_ids, ON_DEVICE, beams, s->beam_search ? length * word : 0, true},
      {&s->silences, SHARED, 1, hears ? sizeof(float) : 0, true},
      // A running request has no outcome yet, and what it has streamed is in the request.
      {&s->outcomes, SHARED, 1, sizeof(Outcome), false},
      {&s->results, SHARED, beams, sizeof(Beam), false},
      {&s->result_ids, SHARED, beams, length * word, drafts},
      {&s->links, SHARED, beams, tops ? length * sizeof(Link) : 0, true},
      {&s->moves, SHARED, beams, mask ? sizeof(Link) : 0, true},
      {&s->masks, ON_DEVICE, beams, mask, false},
      {&g->masks, SHARED, beams, mask, false},
  };
  _Static_assert(sizeof all / sizeof *all == TABLE_COUNT, "");
  memcpy(tables, all, sizeof all);
}

static char *data_of(const Table *table) {
  char *data;
  memcpy((void *)&data, table->pointer, sizeof data);
  return data;
}

static void allocate_tables(Generator *g, Arena *arena) {
  Search *s = &g->search;
  size_t slots = (size_t)g->capacity.requests;
  Table tables[TABLE_COUNT];
  list_tables(g, tables);
  for (const Table *table = tables; table < tables + TABLE_COUNT; table++) {
    if (!table->bytes) continue;
    void *data =
        (table->place == ON_HOST     ? arena_host
         : table->place == ON_DEVICE ? arena_device
                                     : arena_shared)(arena, slots * table->rows, table->bytes);
    memcpy(table->pointer, (void *)&data, sizeof data);
  }
  if (s->top_capacity)
    s->tops = arena_shared(arena, slots * (size_t)s->beams * (size_t)s->capacity,
                           (size_t)s->top_capacity * sizeof *s->tops);
}

static void upload_texts(Search *s, const TokenTexts *texts, Arena *arena) {
  s->text_count = texts->count;
  s->texts = arena_upload(arena, texts->bytes, (size_t)texts->starts[texts->count], 1);
  s->special = arena_upload(arena, texts->special, (size_t)texts->count, 1);
  s->text_starts = arena_upload(arena, texts->starts, (size_t)texts->count + 1, sizeof(int32_t));
}

void *generator_create(Lane *lane, Capacity c, Arena *arena) {
  int groups = arena->backend->calls->round_count(c.requests), beams = lane->key.width;
  Generator *g = arena_host(arena, 1, sizeof *g);
  if (!g) return NULL;
  g->lane = lane;
  g->capacity = c;
  g->search = (Search){.vocabulary = lane->engine->model->spec.decoder.vocabulary,
                       .beams = beams,
                       .beam_search = lane->key.beam_search,
                       .samples = c.largest.samples,
                       .capacity = c.largest.max_length,
                       .page_capacity = c.largest.pages,
                       .list_capacity = c.largest.list,
                       .keep = c.largest.keep,
                       .top_capacity = c.largest.tops};
  g->tables = (StepTables){
      .capacity = {groups * beams, groups, max_int(c.largest.max_length, c.largest.source)},
      .map = {arena_device(arena, (size_t)groups, sizeof(int32_t)), beams},
      .search = &g->search,
      .advancing = &g->search,
      .source_stride = c.largest.source};
  allocate_tables(g, arena);
  if (c.largest.stops) upload_texts(&g->search, lane->engine->token_texts, arena);
  g->running = arena_host(arena, (size_t)c.requests, sizeof *g->running);
  g->active = arena_host(arena, (size_t)groups, sizeof *g->active);
  g->list = arena_host(arena, 2 * (size_t)c.largest.list, sizeof *g->list);
  g->free_slots = arena_host(arena, (size_t)c.requests, sizeof *g->free_slots);
  for (int slot = c.requests; g->free_slots && slot-- > 0;)
    g->free_slots[g->free_slot_count++] = slot;
  return g;
}

static Pasts make_pasts(Arena *arena, int count, void *(*allocate)(Arena *, size_t, size_t)) {
  int32_t *all = allocate(arena, 2 * (size_t)count, sizeof *all);
  return all ? (Pasts){all, all + count} : (Pasts){0};
}

Passes generator_compile_passes(Generator *g, const Network *network, const StepTables *tables,
                                Arena *arena) {
  Passes passes = {0};
  if (lane_chunks(g->lane))
    return (Passes){.prefill = program_chunk(arena, network, &g->prompt, g->pasts, tables)};
  const Batch *source = stack_exists(&network->spec.encoder) ? &g->source : NULL;
  if (source) passes.memory = program_memory(arena, network, source, tables->cache->keys);
  if (g->capacity.largest.prompt)
    passes.prefill =
        program_prefill(arena, network, &g->prompt, source, &passes.memory, tables->cache->keys);
  return passes;
}

static bool keep_rotations(Lane *lane, int positions, Error *error) {
  const Network *own = &lane->engine->network, *draft = lane->engine->draft;
  KeptRotations *kept = &lane->rotations;
  if (kept->positions == positions) return true;
  lane_drop_rotations(lane);
  kept->arena = arena_begin(lane->engine->backend, error);
  kept->own = rotations_make(&kept->arena, &own->spec, &own->decoder, positions);
  if (draft && lane->key.drafts)
    kept->draft = rotations_make(&kept->arena, &draft->spec, &draft->decoder, positions);
  if (lane->key.long_rotation) kept->own = rotations_long(kept->own, &own->decoder);
  if (lane->key.long_rotation && draft) kept->draft = rotations_long(kept->draft, &draft->decoder);
  kept->positions = kept->arena.ok ? positions : 0;
  return kept->arena.ok;
}

void generator_compile(Generator *g, Arena *arena) {
  const Network *network = &g->lane->engine->network;
  Capacity c = g->capacity;
  bool chunks = lane_chunks(g->lane);
  int longest = chunks ? c.largest.max_length : c.largest.prompt;
  arena->ok = keep_rotations(g->lane, g->tables.capacity.longest, arena->error);
  g->tables.rotations = g->lane->rotations.own;
  g->tables.cache = g->lane->engine->cache.layers;
  g->step = program_step(arena, network, &g->tables);
  if (longest)
    g->prompt = batch_create(arena, (Extent){c.prompt_rows, c.requests, longest},
                             network->spec.position_pad_id, -1);
  if (chunks) {
    g->pasts = make_pasts(arena, g->prompt.capacity.sequences, arena_device);
    g->host_pasts = make_pasts(arena, g->prompt.capacity.sequences, arena_host);
  } else {
    g->source = batch_create_source(arena, (Extent){c.source_rows, c.requests, c.largest.source},
                                    &network->spec);
  }
  g->passes = generator_compile_passes(g, network, &g->tables, arena);
  if (g->lane->key.drafts) drafts_compile(g, arena);
}

static void move_tops(const Generator *from, Generator *to) {
  const Search *old = &from->search, *s = &to->search;
  for (int i = 0; old->tops && i < from->lane->running * s->beams; i++) {
    int64_t row = (int64_t)from->running[i / s->beams] * s->beams + i % s->beams;
    for (int at = 0; at < old->capacity; at++)
      memcpy(s->tops + (row * s->capacity + at) * s->top_capacity,
             old->tops + (row * old->capacity + at) * old->top_capacity,
             (size_t)old->top_capacity * sizeof *s->tops);
  }
}

bool generator_move(const Generator *from, Generator *to, Error *error) {
  Backend *backend = backend_of(from);
  Table olds[TABLE_COUNT], news[TABLE_COUNT];
  list_tables(from, olds);
  list_tables(to, news);
  for (const Table *old = olds, *fresh = news; old < olds + TABLE_COUNT; old++, fresh++) {
    size_t rows = old->lasts && old->bytes ? (size_t)from->capacity.requests * old->rows : 0;
    for (size_t i = 0; old->place != ON_DEVICE && rows && i < from->lane->running * old->rows;
         i++) {
      size_t row = (size_t)from->running[i / old->rows] * old->rows + i % old->rows;
      memcpy(data_of(fresh) + row * fresh->bytes, data_of(old) + row * old->bytes, old->bytes);
    }
    if (old->place == ON_DEVICE && rows &&
        !backend->calls->copy(backend, data_of(fresh), fresh->bytes, data_of(old), old->bytes, rows,
                              error))
      return false;
  }
  move_tops(from, to);
  memcpy(to->running, from->running, (size_t)from->lane->running * sizeof *to->running);
  to->free_slot_count = to->capacity.requests - from->capacity.requests;
  for (int i = 0; i < from->free_slot_count; i++)
    to->free_slots[to->free_slot_count++] = from->free_slots[i];
  to->queued = to->completed = from->queued;
  return true;
}
