// OP_ATTEND as today's models ask for it: chunks of a prompt over a cache, chains of drafts,
// windows, caps, norms, an FP8 cache and mapped pages.
#include <stdlib.h>

#include "test/support/ops_cases.h"

typedef enum { ENCODER, CHUNK, STEP, CHAIN } Kind;
static const char *const KINDS[] = {"encoder", "chunk", "step", "chain"};

enum { CAP = 1, NORM = 2, LATE_NORM = 4, FP8 = 8, MAPPED = 16, MIXED = 32 };

typedef struct {
  int flags;
  Kind kind;
  HeadShape heads;
  int features, window;
  int sequences, rows, past;  // the most new rows and cached positions of one sequence
} PastShape;

static Heads make_heads(Rig *rig, const PastShape *shape) {
  Heads heads = rig_heads(rig, shape->heads, shape->past + shape->rows);
  heads.window = shape->window;
  heads.cap = shape->features & CAP ? 3 : 0;
  heads.norm_after_rotation = shape->features & LATE_NORM;
  NormKind kind = shape->features & (NORM | LATE_NORM) ? NORM_RMS : NORM_NONE;
  heads.query_norm = rig_norm(rig, kind, heads.size);
  heads.key_norm = rig_norm(rig, kind, heads.size);
  heads.query_norm.bias = heads.key_norm.bias = NULL;
  return heads;
}

// The first sequence has the whole past, and with MIXED it alone has a long one.
static int draw_past(Rig *rig, const PastShape *shape, bool first) {
  return first ? shape->past : rig_below(rig, shape->features & MIXED ? 40 : shape->past + 1);
}

// A table for each owner, with `cached` old positions and `fresh` new ones. Only the cells that
// some window holds are filled in, and pages with none are mapped far outside the cache.
static void make_past(Rig *rig, const PastShape *shape, Past *past, int owners, const int *cached,
                      const int *fresh) {
  int width = shape->heads.kv_count * shape->heads.size, pages = 1, next = 0;
  for (int i = 0; i < owners; i++) pages += (cached[i] + fresh[i]) / PAGE_CELLS + 1;
  DType type = shape->features & FP8 ? DTYPE_FP8 : rig->type;
  past->keys = rig_rows(rig, "cache", type, pages * PAGE_CELLS, 2L * width);
  past->values = rows_from(past->keys, 0, width);
  past->cells_stride = shape->past + shape->rows + 3;
  int32_t *cells = rig_integers(rig, "cells", owners * past->cells_stride, 1);
  int32_t *map = rig_integers(rig, "page map", pages, 1),
          *order = must_allocate(pages, sizeof *map);
  rig_shuffle(rig, order, pages);
  rig_shuffle(rig, map, pages);
  past->cells = cells;
  past->page_map = shape->features & MAPPED ? map : NULL;
  for (int i = 0; i < owners; i++, cells += past->cells_stride) {
    int from = shape->window ? cached[i] - shape->window + 1 : 0;
    for (int p = 0, page = 0; p < cached[i] + fresh[i]; p++) {
      if (p % PAGE_CELLS == 0) page = order[next++];
      cells[p] = page * PAGE_CELLS + p % PAGE_CELLS;
      int row = past->page_map ? map[page] * PAGE_CELLS + p % PAGE_CELLS : cells[p];
      if (p >= from && p < cached[i])
        rig_fill(rig, rows_from(past->keys, row, 0), 1, 2 * width, 0, 1);
      if (p < from && p % PAGE_CELLS == PAGE_CELLS - 1) map[page] = 1 << 26;
    }
  }
  free(order);
}

static void lay_out_packed(Rig *rig, const PastShape *shape, AttendOp *op) {
  Packing packing = make_packing(rig, shape->sequences, shape->rows);
  rig->extent = packing.extent;
  rig->extent.longest += shape->past;
  op->query_starts = op->key_starts = packing.starts;
  op->causal = shape->kind == CHUNK;
  op->positions = op->causal ? NULL : packing.positions;
  if (!op->causal) return;
  int count = rig->extent.sequences;
  int32_t *tables = rig_integers(rig, "tables", count, 1);
  int32_t *lengths = rig_integers(rig, "lengths", count, 1);
  int *cached = must_allocate(2L * count, sizeof *cached), *fresh = cached + count;
  rig_shuffle(rig, tables, count);
  for (int s = 0; s < count; s++) {
    fresh[tables[s]] = packing.starts[s + 1] - packing.starts[s];
    cached[tables[s]] = fresh[tables[s]] ? draw_past(rig, shape, s == 0) : 0;
    lengths[s] = cached[tables[s]] + fresh[tables[s]];
  }
  op->past = (Past){.lengths = lengths, .tables = tables};
  make_past(rig, shape, &op->past, count, cached, fresh);
  free(cached);
}

// A slot's rows are a chain, or else sequences of their own. The last of them may be idle.
static void lay_out_step(Rig *rig, const PastShape *shape, AttendOp *op) {
  int beams = shape->rows, owners = (shape->sequences + 1) * beams;
  op->map = make_row_map(rig, shape->sequences, beams, shape->past + beams);
  op->chained = shape->kind == CHAIN;
  int32_t *lengths = rig_integers(rig, "lengths", owners, 1);
  int *cached = must_allocate(2L * owners, sizeof *cached), *fresh = cached + owners;
  for (int lead = 0; lead < owners; lead += beams) {
    bool first = lead == op->map.slots[0] * beams;
    int live = first ? beams : rig_below(rig, 8) ? 1 + rig_below(rig, beams) : 0;
    for (int b = 0; b < live; b++) {
      int owner = op->chained ? lead / beams : lead + b;
      if (fresh[owner] == 0) cached[owner] = draw_past(rig, shape, first);
      lengths[lead + b] = cached[owner] + ++fresh[owner];
    }
  }
  op->past = (Past){.lengths = lengths};
  make_past(rig, shape, &op->past, owners, cached, fresh);
  free(cached);
}

static void build_past(Rig *rig, const void *data) {
  const PastShape *shape = data;
  int width = shape->heads.count * shape->heads.size;
  int key_width = shape->heads.kv_count * shape->heads.size;
  AttendOp op = {.heads = make_heads(rig, shape)};
  (shape->kind <= CHUNK ? lay_out_packed : lay_out_step)(rig, shape, &op);
  op.q = rig_random_rows(rig, "qkv", rig->type, rig->extent.rows, width + 2 * key_width);
  op.k = rows_from(op.q, 0, width);
  op.v = rows_from(op.k, 0, key_width);
  op.out = rig_rows(rig, "out", rig->type, rig->extent.rows, width);
  rig_add(rig, (Op){.kind = OP_ATTEND, .attend = op});
}

// Heads are {count, kv_count, size, bias_reach, rotary_size}. A rotated key may round to another
// FP8 value than the reference's about once in a million, so such cases have few new rows.
static const PastShape SHAPES[] = {
    {CASE_SMALL, ENCODER, {2, 2, 64, 0, 64}, 0, 9, 4, 60, 0},
    {0, ENCODER, {2, 2, 64, 0, 64}, 0, 65, 4, 400, 0},
    {0, ENCODER, {3, 1, 256, 0, 256}, NORM, 40, 2, 150, 0},
    {0, ENCODER, {2, 1, 10, 0, 6}, CAP | LATE_NORM, 5, 5, 23, 0},
    {0, ENCODER, {2, 2, 64, 6, 0}, 0, 12, 2, 40, 0},
    {CASE_SMALL, CHUNK, {4, 2, 64, 0, 64}, 0, 0, 5, 20, 40},
    {CASE_SMALL, CHUNK, {4, 1, 128, 0, 128}, NORM | MAPPED, 150, 2, 40, 300},
    {CASE_BIG, CHUNK, {8, 2, 128, 0, 128}, 0, 0, 4, 300, 900},
    // So many queries get the largest blocks.
    {CASE_BIG, ENCODER, {32, 2, 64, 0, 64}, 0, 0, 24, 170, 0},
    {CASE_BIG, CHUNK, {32, 2, 64, 0, 64}, MAPPED, 0, 24, 170, 100},
    {0, CHUNK, {3, 1, 64, 0, 64}, 0, 0, 40, 9, 200},
    {0, CHUNK, {2, 2, 128, 0, 0}, 0, 0, 2, 260, 0},
    {0, CHUNK, {2, 1, 256, 0, 256}, CAP | NORM | MAPPED, 70, 2, 100, 200},
    {0, CHUNK, {2, 1, 256, 0, 256}, LATE_NORM, 0, 2, 30, 20},
    {0, CHUNK, {2, 2, 80, 0, 32}, 0, 0, 4, 70, 130},
    {0, CHUNK, {2, 2, 96, 0, 96}, 0, 33, 4, 25, 30},
    {0, CHUNK, {2, 2, 64, 12, 0}, 0, 0, 5, 70, 90},
    {0, CHUNK, {2, 2, 32, 0, 0}, 0, 0, 5, 33, 100},
    {CASE_SMALL, CHUNK, {4, 2, 10, 0, 6}, CAP | NORM | MAPPED, 21, 5, 23, 70},
    {CASE_SMALL, CHUNK, {4, 1, 128, 0, 128}, FP8, 0, 2, 20, 270},
    {0, CHUNK, {2, 1, 64, 0, 0}, FP8 | MAPPED, 100, 4, 140, 300},
    {0, CHUNK, {2, 1, 256, 0, 0}, FP8, 0, 2, 70, 140},
    {0, CHUNK, {2, 1, 96, 0, 0}, FP8, 0, 4, 20, 30},
    {0, CHUNK, {2, 1, 12, 0, 12}, FP8, 9, 4, 10, 30},
    {CASE_SMALL, STEP, {8, 2, 128, 0, 128}, NORM, 0, 1, 1, 200},
    {CASE_SMALL, STEP, {4, 1, 128, 0, 128}, FP8, 0, 2, 1, 700},
    {0, STEP, {4, 1, 128, 0, 128}, LATE_NORM, 0, 1, 1, 9000},
    {CASE_SMALL, STEP, {4, 4, 64, 0, 64}, MIXED, 0, 90, 1, 2100},
    {CASE_BIG, STEP, {16, 4, 128, 0, 0}, FP8, 0, 150, 1, 1200},
    {CASE_BIG, STEP, {16, 8, 128, 0, 0}, FP8, 0, 300, 1, 200},
    {CASE_BIG, STEP, {16, 8, 64, 0, 64}, NORM | MIXED, 0, 300, 1, 600},
    {CASE_BIG, STEP, {8, 4, 256, 0, 256}, NORM | MAPPED, 600, 120, 1, 900},
    {0, STEP, {4, 2, 256, 0, 256}, CAP | NORM | MAPPED, 300, 5, 2, 1000},
    {0, STEP, {2, 1, 256, 0, 0}, FP8 | MAPPED, 17, 6, 1, 100},
    {0, STEP, {12, 1, 64, 0, 0}, FP8, 0, 5, 3, 300},
    {0, STEP, {3, 3, 80, 0, 32}, 0, 0, 6, 1, 400},
    {0, STEP, {3, 3, 96, 0, 96}, MAPPED, 1, 6, 1, 40},
    {0, STEP, {4, 2, 10, 0, 6}, CAP | NORM | MAPPED, 21, 6, 2, 70},
    {0, STEP, {4, 2, 10, 0, 6}, FP8, 21, 6, 2, 70},
    {CASE_SMALL, CHAIN, {8, 2, 128, 0, 128}, NORM, 0, 2, 5, 62},
    {0, CHAIN, {4, 1, 128, 0, 128}, FP8 | MAPPED, 500, 5, 5, 1022},
    {0, CHAIN, {2, 1, 256, 0, 256}, MAPPED, 3, 6, 8, 126},
    {0, CHAIN, {4, 4, 64, 0, 0}, 0, 0, 9, 4, 40},
    {CASE_SMALL, CHAIN, {2, 2, 64, 8, 0}, 0, 0, 5, 4, 40},
    {0, CHAIN, {4, 2, 32, 5, 0}, 0, 0, 5, 3, 70},
    {0, CHAIN, {4, 2, 10, 0, 6}, 0, 0, 5, 4, 30},
};

void add_past_cases(Cases *table) {
  for (const PastShape *s = SHAPES; s < SHAPES + COUNT_OF(SHAPES); s++)
    add_case(table, s->flags | CASE_EACH, build_past, s,
             "past %s heads=%d/%dx%d bias=%d features=%d window=%d n=%d new=%d old=%d",
             KINDS[s->kind], s->heads.count, s->heads.kv_count, s->heads.size, s->heads.bias_reach,
             s->features, s->window, s->sequences, s->rows, s->past);
}
