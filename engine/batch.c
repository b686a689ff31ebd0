#include "engine/batch.h"

static BatchTables make_tables(Arena *arena, Extent capacity,
                               void *(*allocate)(Arena *, size_t, size_t)) {
  size_t rows = (size_t)capacity.rows;
  int32_t *all = allocate(arena, 3 * rows + (size_t)capacity.sequences + 1, sizeof *all);
  return all ? (BatchTables){all, all + rows, all + 2 * rows, all + 3 * rows} : (BatchTables){0};
}

Batch batch_create(Arena *arena, Extent capacity, int32_t position_pad_id, int32_t masked_id) {
  capacity.rows = arena->backend->calls->round_count(capacity.rows);
  capacity.sequences = arena->backend->calls->round_count(capacity.sequences);
  Batch batch = {.capacity = capacity, .position_pad_id = position_pad_id, .masked_id = masked_id};
  batch.host = make_tables(arena, capacity, arena_host);
  batch.device = make_tables(arena, capacity, arena_device);
  return batch;
}

bool batch_has_room(const Batch *batch, int tokens) {
  return batch->size.sequences < batch->capacity.sequences && tokens <= batch->capacity.longest &&
         batch->size.rows + tokens <= batch->capacity.rows;
}

void batch_begin_sequence(Batch *batch) {
  batch->host.starts[batch->size.sequences++] = batch->size.rows;
  batch->position = 0;
}

void batch_add(Batch *batch, const int32_t *ids, int count) {
  for (int i = 0; i < count; i++) {
    if (ids[i] != batch->masked_id) {
      int row = batch->size.rows++;
      batch->host.tokens[row] = ids[i];
      batch->host.positions[row] = batch->position;
      batch->host.cells[row] = -1;
    }
    batch->position += ids[i] != batch->position_pad_id;
  }
  int length = batch->size.rows - batch_last_start(batch);
  if (length > batch->size.longest) batch->size.longest = length;
}

bool batch_upload(Batch *batch, Backend *backend, Extent *extent, Error *error) {
  const BackendCalls *calls = backend->calls;
  BatchTables host = batch->host, device = batch->device;
  *extent = (Extent){calls->round_count(batch->size.rows),
                     calls->round_count(batch->size.sequences), batch->size.longest};
  for (int row = batch->size.rows; row < extent->rows; row++) {
    host.tokens[row] = host.positions[row] = 0;
    host.cells[row] = -1;
  }
  for (int i = batch->size.sequences; i <= extent->sequences; i++)
    host.starts[i] = batch->size.rows;
  size_t bytes = (size_t)extent->rows * sizeof(int32_t);
  return calls->put(backend, device.tokens, host.tokens, bytes, error) &&
         calls->put(backend, device.positions, host.positions, bytes, error) &&
         calls->put(backend, device.cells, host.cells, bytes, error) &&
         calls->put(backend, device.starts, host.starts,
                    ((size_t)extent->sequences + 1) * sizeof(int32_t), error);
}
