#include "test/support/ops_device.h"

#include <string.h>

// Changes each pointer in a struct that points into the rig to the device's counterpart. They are
// found by value, which spares a list of every op's fields.
static void relocate(const Device *device, const Rig *rig, void *record, size_t bytes) {
  for (char *at = record; at < (char *)record + bytes; at += sizeof(uintptr_t)) {
    uintptr_t word;
    memcpy(&word, at, sizeof word);
    uintptr_t offset = word - (uintptr_t)rig->arena;
    if (offset < rig->used) word = (uintptr_t)(device->arena + offset);
    if (word == (uintptr_t)&rig->search) word = (uintptr_t)&device->search;
    for (int i = 0; i < rig->matrix_count; i++)
      if (word == (uintptr_t)&rig->matrices[i]) word = (uintptr_t)device->matrices[i];
    memcpy(at, &word, sizeof word);
  }
}

static Matrix *pack(Backend *backend, const Rig *rig, const RigMatrix *matrix, Error *error) {
  const Tensor *parts[RIG_PARTS];
  for (int i = 0; i < matrix->part_count; i++) parts[i] = &matrix->parts[i];
  MatrixSource source = {parts, matrix->part_count, matrix->shape.gated,
                         dtype_is_8bit(rig->weights) ? rig->weights : DTYPE_NONE};
  return backend->calls->pack(backend, &source, error);
}

bool device_load(Device *device, const Rig *rig, const char *initial, Error *error) {
  Backend *backend = device->backend;
  if (device->result_bytes < rig->used) {
    if (device->result) backend->calls->release_shared(backend, device->result);
    device->result = backend->calls->allocate_shared(backend, 2 * rig->used, error);
    device->result_bytes = device->result ? 2 * rig->used : 0;
    if (!device->result) return false;
  }
  device->arena = backend->calls->allocate(backend, rig->used, error);
  // Compiling may read the norms and biases, to fold them into the weights.
  if (!device->arena || !backend->calls->put(backend, device->arena, initial, rig->used, error))
    return false;
  device->fresh = true;
  for (int i = 0; i < rig->matrix_count; i++) {
    device->matrices[i] = pack(backend, rig, &rig->matrices[i], error);
    if (!device->matrices[i]) return false;
  }
  Op ops[RIG_OPS];
  memcpy(ops, rig->ops, sizeof ops);
  device->search = rig->search;
  relocate(device, rig, ops, rig->op_count * sizeof *ops);
  relocate(device, rig, &device->search, sizeof device->search);
  Extent capacity = rig->extent;
  capacity.rows += rig->spare_rows;
  device->plan = backend->calls->compile(backend, ops, rig->op_count, capacity, error);
  return device->plan != NULL;
}

bool device_run(Device *device, const Rig *rig, const char *initial, Extent extent, Error *error) {
  Backend *backend = device->backend;
  const BackendCalls *calls = backend->calls;
  if (!device->fresh && !calls->put(backend, device->arena, initial, rig->used, error))
    return false;
  device->fresh = false;
  for (int step = 0; step < rig->steps; step++)
    if (!calls->run(backend, device->plan, extent, error)) return false;
  uint64_t mark = 0;
  return calls->get(backend, device->result, device->arena, rig->used, error) &&
         calls->mark(backend, &mark, error) && calls->wait(backend, mark, error);
}

void device_unload(Device *device) {
  Backend *backend = device->backend;
  if (device->plan) backend->calls->release_plan(backend, device->plan);
  for (int i = 0; i < RIG_MATRICES && device->matrices[i]; i++)
    backend->calls->release_matrix(backend, device->matrices[i]);
  if (device->arena) backend->calls->release(backend, device->arena);
  *device =
      (Device){.backend = backend, .result = device->result, .result_bytes = device->result_bytes};
}

void device_close(Device *device) {
  if (device->result) device->backend->calls->release_shared(device->backend, device->result);
  device->backend->calls->destroy(device->backend);
  *device = (Device){0};
}
