// OP_ATTEND, packed and in a step. ops_cases_past.c has what only decoders of long texts use.
#include <stdlib.h>

#include "test/support/ops_cases.h"

typedef enum { SELF, CAUSAL, CROSS } Kind;
static const char *const KINDS[] = {"self", "causal", "cross"};

typedef struct {
  int flags;
  Kind kind;
  HeadShape heads;
  int sequences, longest;
  int other;  // packed cross-attention: the most keys; over the cache: beams
} AttendShape;

static void build_attend(Rig *rig, const void *data) {
  const AttendShape *shape = data;
  int width = shape->heads.count * shape->heads.size;
  int key_width = shape->heads.kv_count * shape->heads.size;
  Packing queries = make_packing(rig, shape->sequences, shape->longest), keys = queries;
  AttendOp op = {.heads = rig_heads(rig, shape->heads, shape->longest)};
  rig->extent = queries.extent;
  if (shape->kind == CROSS) {
    keys = make_packing(rig, shape->sequences, shape->other);
    if (shape->other > shape->longest) rig->extent.longest = shape->other;
    op.q = rig_rows(rig, "q", rig->type, queries.extent.rows, width);
    op.k = rig_rows(rig, "kv", rig->type, keys.extent.rows, 2L * key_width);
  } else {
    op.q = rig_rows(rig, "qkv", rig->type, queries.extent.rows, width + 2L * key_width);
    op.k = rows_from(op.q, 0, width);
  }
  op.v = rows_from(op.k, 0, key_width);
  rig_fill(rig, op.q, queries.starts[rig->extent.sequences], width, 0, 1);
  rig_fill(rig, op.k, keys.starts[rig->extent.sequences], 2 * key_width, 0, 1);
  op.out = rig_rows(rig, "out", rig->type, queries.extent.rows, width);
  op.query_starts = queries.starts, op.key_starts = keys.starts, op.positions = queries.positions;
  op.causal = shape->kind == CAUSAL;
  op.many_keys = shape->flags & CASE_HINTED;
  rig_add(rig, (Op){.kind = OP_ATTEND, .attend = op});
}

// A slot's beams have one length, though some are idle. Each takes its earlier positions from any
// beam of the slot, and its newest in a cell of its own. One slot has ended.
CacheTables make_cache_tables(Rig *rig, RowMap map, int slots, int beams, int longest) {
  int each = beams ? beams : 1, owners = slots * each;
  CacheTables tables = {.cells_stride = longest + 3,
                        .cell_count = owners * longest,
                        .owners = owners,
                        .longest = longest,
                        .self = beams > 0};
  tables.lengths = rig_integers(rig, "lengths", owners, 1);
  tables.cells = rig_integers(rig, "cells", owners * tables.cells_stride, tables.cell_count);
  int32_t *places = must_allocate(tables.cell_count, sizeof *places);
  rig_shuffle(rig, places, tables.cell_count);
  for (int slot = 0; slot < slots; slot++) {
    int length = slot == map.slots[0] ? longest : 1 + rig_below(rig, longest);
    if (slots > 4 && slot == map.slots[3]) length = 0;
    for (int beam = 0; beam < each; beam++) {
      int owner = slot * each + beam;
      tables.lengths[owner] = beam % 4 == 2 && slot != map.slots[0] ? 0 : length;
      for (int p = 0; p < length; p++) {
        int from = p == length - 1 ? beam : p < length / 2 ? 0 : rig_below(rig, each);
        tables.cells[owner * tables.cells_stride + p] = places[(slot * each + from) * longest + p];
      }
    }
  }
  free(places);
  return tables;
}

static Rows make_cache(Rig *rig, const char *name, const CacheTables *tables, int width) {
  Rows cache = rig_rows(rig, name, rig->type, tables->cell_count, width);
  bool *filled = must_allocate(tables->cell_count, sizeof *filled);
  for (int owner = 0; owner < tables->owners; owner++) {
    for (int p = 0; p < tables->lengths[owner] - tables->self; p++) {
      int cell = tables->cells[owner * tables->cells_stride + p];
      if (!filled[cell]) rig_fill(rig, rows_from(cache, cell, 0), 1, width, 0, 1);
      filled[cell] = true;
    }
  }
  free(filled);
  return cache;
}

AttendOp make_cache_op(Rig *rig, const CacheTables *tables, RowMap map, Heads heads) {
  AttendOp op = {.heads = heads, .map = map};
  op.past = (Past){
      .lengths = tables->lengths, .cells = tables->cells, .cells_stride = tables->cells_stride};
  op.past.keys = make_cache(rig, "cached keys", tables, heads.kv_count * heads.size);
  op.past.values = make_cache(rig, "cached values", tables, heads.kv_count * heads.size);
  return op;
}

static void build_attend_cache(Rig *rig, const void *data) {
  const AttendShape *shape = data;
  int width = shape->heads.count * shape->heads.size, beams = shape->other;
  int key_width = shape->kind == CROSS ? 0 : shape->heads.kv_count * shape->heads.size;
  RowMap map = make_row_map(rig, shape->sequences, beams, shape->longest);
  CacheTables tables =
      make_cache_tables(rig, map, shape->sequences + 1, key_width ? beams : 0, shape->longest);
  AttendOp op = make_cache_op(rig, &tables, map, rig_heads(rig, shape->heads, shape->longest));
  op.q = rig_random_rows(rig, "qkv", rig->type, rig->extent.rows, width + 2 * key_width);
  if (key_width) {
    op.k = rows_from(op.q, 0, width);
    op.v = rows_from(op.k, 0, key_width);
  }
  op.out = rig_rows(rig, "out", rig->type, rig->extent.rows, width);
  op.few_rows = shape->flags & CASE_HINTED;
  op.many_keys = op.few_rows && shape->kind == CROSS;
  rig->rows_stand_alone = op.few_rows && beams == 1;
  rig_add(rig, (Op){.kind = OP_ATTEND, .attend = op});
}

// With the product that follows, to which a back end may pass the rows in 8 bits.
static void build_attend_and_project(Rig *rig, const void *data) {
  enum { OUTPUTS = 1024 };
  const HeadShape *heads = &((const AttendShape *)data)->heads;
  build_attend_cache(rig, data);
  LinearOp op = {.in = rig->ops[0].attend.out, .scale = 1};
  op.weight = rig_matrix(rig, OUTPUTS, heads->count * heads->size, false);
  op.out = rig_rows(rig, "projected", rig->type, rig->extent.rows, OUTPUTS);
  rig_add(rig, (Op){.kind = OP_LINEAR, .linear = op});
}

// Heads are {count, kv_count, size, bias_reach, rotary_size}.
static const AttendShape PACKED[] = {
    {0, SELF, {2, 2, 64, 0, 0}, 1, 1, 0},
    {CASE_SMALL, SELF, {4, 4, 64, 0, 0}, 5, 16, 0},
    {CASE_SMALL, SELF, {2, 2, 64, 20, 0}, 4, 70, 0},
    {0, SELF, {16, 16, 64, 0, 0}, 8, 64, 0},
    {0, SELF, {8, 8, 64, 128, 0}, 40, 33, 0},
    {CASE_SMALL, SELF, {3, 3, 32, 0, 0}, 4, 65, 0},
    {0, SELF, {2, 2, 32, 9, 0}, 2, 257, 0},
    {0, SELF, {2, 2, 128, 0, 0}, 4, 129, 0},
    {0, SELF, {1, 1, 64, 128, 0}, 1, 1030, 0},
    {CASE_HINTED | CASE_EACH, SELF, {2, 2, 64, 0, 0}, 2, 700, 0},
    {CASE_SMALL, SELF, {3, 3, 7, 4, 0}, 5, 19, 0},
    {0, SELF, {2, 1, 80, 0, 20}, 4, 100, 0},
    {0, SELF, {1, 1, 256, 0, 0}, 2, 40, 0},
    {0, CAUSAL, {4, 4, 64, 0, 0}, 1, 2, 0},
    {CASE_SMALL, CAUSAL, {6, 2, 64, 0, 64}, 4, 67, 0},
    {0, CAUSAL, {4, 4, 64, 12, 0}, 6, 128, 0},
    {0, CAUSAL, {4, 2, 32, 0, 32}, 4, 200, 0},
    {CASE_SMALL, CAUSAL, {2, 1, 128, 0, 128}, 2, 35, 0},
    {0, CAUSAL, {2, 2, 128, 30, 64}, 4, 130, 0},
    {CASE_BIG, CAUSAL, {4, 1, 64, 0, 64}, 2, 1100, 0},
    {CASE_SMALL, CAUSAL, {4, 2, 10, 0, 6}, 5, 23, 0},
    {0, CAUSAL, {1, 1, 24, 5, 0}, 1, 1025, 0},
    {CASE_SMALL, CROSS, {2, 2, 64, 0, 0}, 5, 9, 75},
    {0, CROSS, {4, 4, 64, 0, 0}, 4, 150, 3},
    {0, CROSS, {2, 2, 32, 0, 0}, 2, 1, 1100},
    {0, CROSS, {4, 2, 128, 0, 0}, 4, 66, 66},
    {0, CROSS, {3, 3, 13, 0, 0}, 6, 20, 31},
};

static const AttendShape CACHED[] = {
    {0, SELF, {8, 8, 64, 0, 0}, 1, 1, 1},
    {0, SELF, {16, 16, 64, 0, 0}, 1, 16, 4},
    {CASE_SMALL, SELF, {2, 2, 64, 8, 0}, 5, 33, 4},
    {0, SELF, {8, 8, 64, 0, 0}, 32, 20, 4},
    {0, SELF, {2, 2, 64, 128, 0}, 2, 300, 5},
    {0, SELF, {2, 2, 64, 0, 0}, 2, 18, 64},
    {CASE_SMALL, SELF, {6, 2, 64, 0, 64}, 2, 130, 1},
    {0, SELF, {8, 2, 64, 0, 64}, 1, 1100, 1},
    {0, SELF, {4, 4, 64, 0, 0}, 300, 9, 1},
    {CASE_BIG, SELF, {6, 6, 64, 9, 0}, 140, 38, 4},
    {CASE_BIG, SELF, {3, 3, 32, 0, 0}, 370, 70, 3},
    {CASE_SMALL, SELF, {1, 1, 128, 0, 0}, 1100, 6, 1},
    {CASE_SMALL, SELF, {4, 4, 32, 5, 0}, 5, 40, 2},
    {0, SELF, {4, 1, 32, 0, 16}, 6, 70, 4},
    {CASE_SMALL, SELF, {4, 2, 128, 0, 128}, 2, 20, 1},
    {0, SELF, {2, 2, 128, 40, 0}, 5, 257, 3},
    {CASE_SMALL, SELF, {3, 3, 7, 4, 0}, 6, 19, 5},
    {0, SELF, {4, 2, 10, 0, 6}, 2, 1030, 1},
    {0, SELF, {2, 1, 80, 0, 20}, 5, 50, 4},
    {0, SELF, {1, 1, 256, 0, 256}, 2, 30, 2},
    {0, CROSS, {8, 8, 64, 0, 0}, 1, 1, 1},
    {0, CROSS, {16, 16, 64, 0, 0}, 1, 64, 4},
    {CASE_SMALL, CROSS, {2, 2, 64, 0, 0}, 5, 37, 4},
    {0, CROSS, {8, 8, 64, 0, 0}, 32, 32, 4},
    {0, CROSS, {2, 2, 64, 0, 0}, 2, 1100, 5},
    {CASE_SMALL, CROSS, {2, 2, 64, 0, 0}, 2, 21, 64},
    {0, CROSS, {4, 4, 64, 0, 0}, 6, 100, 17},
    {0, CROSS, {4, 4, 64, 0, 0}, 150, 17, 1},
    {CASE_SMALL, CROSS, {4, 2, 32, 0, 0}, 5, 70, 8},
    {CASE_SMALL, CROSS, {2, 2, 128, 0, 0}, 2, 129, 3},
    {CASE_SMALL, CROSS, {3, 3, 13, 0, 0}, 6, 31, 5},
    {CASE_HINTED | CASE_EACH, SELF, {6, 6, 64, 0, 0}, 27, 300, 1},
    {CASE_HINTED | CASE_EACH, CROSS, {6, 6, 64, 0, 0}, 27, 1500, 1},
    {CASE_HINTED | CASE_EACH | CASE_SMALL, CROSS, {2, 2, 64, 0, 0}, 2, 900, 9},
};

static const AttendShape PROJECTED = {
    CASE_BIG | CASE_WEIGHTS | CASE_EACH | CASE_WIDE, SELF, {7, 7, 64, 0, 0}, 275, 6, 4};

static void add_shapes(Cases *table, const char *name, const char *other, CaseBuilder *build,
                       const AttendShape *shapes, int count) {
  for (const AttendShape *s = shapes; s < shapes + count; s++)
    add_case(table, s->flags, build, s, "%s %s heads=%d/%dx%d bias=%d rotary=%d n=%d len=%d %s=%d",
             name, KINDS[s->kind], s->heads.count, s->heads.kv_count, s->heads.size,
             s->heads.bias_reach, s->heads.rotary_size, s->sequences, s->longest, other, s->other);
}

void add_attention_cases(Cases *table) {
  add_shapes(table, "attend", "keys", build_attend, PACKED, COUNT_OF(PACKED));
  add_shapes(table, "cache", "beams", build_attend_cache, CACHED, COUNT_OF(CACHED));
  add_shapes(table, "cache+linear", "beams", build_attend_and_project, &PROJECTED, 1);
}
