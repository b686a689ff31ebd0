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
  Batch batch = {.capacity = capacity,
                 .position_pad_id = position_pad_id,
                 .masked_id = masked_id,
                 .leading_id = -1};
  batch.host = make_tables(arena, capacity, arena_host);
  batch.device = make_tables(arena, capacity, arena_device);
  return batch;
}

static Neighbours make_neighbours(Arena *arena, int rows,
                                  void *(*allocate)(Arena *, size_t, size_t)) {
  int32_t *all = allocate(arena, 2 * (size_t)rows, sizeof *all);
  return all ? (Neighbours){all, all + rows} : (Neighbours){0};
}

Batch batch_create_source(Arena *arena, Extent capacity, const ModelSpec *spec) {
  Batch batch = batch_create(arena, capacity, spec->position_pad_id, spec->masked_id);
  if (has_leading_row(spec)) batch.leading_id = leading_id(spec);
  int rows = batch.capacity.rows, width = model_feature_width(spec);
  if (!width) return batch;
  batch.features = (FeatureRows){
      {arena_device(arena, (size_t)rows + 1, (size_t)width * sizeof(float)), width, DTYPE_F32},
      arena_host(arena, (size_t)batch.capacity.sequences, sizeof(Features)),
      make_neighbours(arena, rows, arena_host),
      make_neighbours(arena, rows, arena_device)};
  return batch;
}

bool batch_has_room(const Batch *batch, int tokens) {
  return batch->size.sequences < batch->capacity.sequences && tokens <= batch->capacity.longest &&
         batch->size.rows + tokens <= batch->capacity.rows;
}

void batch_begin_sequence(Batch *batch) {
  batch->host.starts[batch->size.sequences++] = batch->size.rows;
  batch->position = 0;
  if (batch->leading_id >= 0) batch_add(batch, &batch->leading_id, 1);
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

void batch_add_features(Batch *batch, Features features) {
  if (!features.rows) return;
  batch->features.sequences[batch->size.sequences - 1] = features;
  for (int i = 0, none = batch->capacity.rows; i < features.rows; i++) {
    int row = batch->size.rows++;
    batch->host.positions[row] = i;
    batch->host.cells[row] = -1;
    batch->features.host.before[row] = i > 0 ? row - 1 : none;
    batch->features.host.after[row] = i + 1 < features.rows ? row + 1 : none;
  }
  if (features.rows > batch->size.longest) batch->size.longest = features.rows;
}

static bool upload_features(Batch *batch, Backend *backend, int rows, Error *error) {
  const FeatureRows *f = &batch->features;
  size_t row_bytes = (size_t)f->rows.stride * sizeof(float), bytes = (size_t)rows * sizeof(int32_t);
  for (int i = 0; i < batch->size.sequences; i++)
    if (!backend->calls->put(backend, (char *)f->rows.data + batch->host.starts[i] * row_bytes,
                             f->sequences[i].values, f->sequences[i].rows * row_bytes, error))
      return false;
  for (int row = batch->size.rows; row < rows; row++)
    f->host.before[row] = f->host.after[row] = batch->capacity.rows;
  return backend->calls->put(backend, f->device.before, f->host.before, bytes, error) &&
         backend->calls->put(backend, f->device.after, f->host.after, bytes, error);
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
  if (batch->features.rows.data && !upload_features(batch, backend, extent->rows, error))
    return false;
  size_t bytes = (size_t)extent->rows * sizeof(int32_t);
  return calls->put(backend, device.tokens, host.tokens, bytes, error) &&
         calls->put(backend, device.positions, host.positions, bytes, error) &&
         calls->put(backend, device.cells, host.cells, bytes, error) &&
         calls->put(backend, device.starts, host.starts,
                    ((size_t)extent->sequences + 1) * sizeof(int32_t), error);
}
