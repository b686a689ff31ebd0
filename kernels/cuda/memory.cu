// Device and pinned memory, and copies between them.
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/card.h"

enum { CHUNK_PIECES = 4096, CHUNK_BYTES = 192 << 10, PIECE_BYTES = 512, SMALL_PUT = 64 << 10 };

// A warp copies one piece. Its offset in the chunk is a multiple of 4.
struct Piece {
  char *to;
  uint32_t offset, bytes;
};

struct Chunk {
  Piece pieces[CHUNK_PIECES];
  char data[CHUNK_BYTES];
};

struct Allocation {
  void *address;
  size_t bytes;
};

static int compare_addresses(const void *a, const void *b) {
  auto x = uintptr_t(static_cast<const Allocation *>(a)->address);
  auto y = uintptr_t(static_cast<const Allocation *>(b)->address);
  return (x > y) - (x < y);
}

void *card_allocate(Backend *backend, size_t bytes, Error *error) {
  Card *card = card_of(backend);
  bytes = (bytes + 511) / 512 * 512;
  if (!backend_charge(backend, bytes, error)) return nullptr;
  auto *allocation = static_cast<Allocation *>(malloc(sizeof(Allocation)));
  void *address = nullptr;
  if ((allocation || FAIL_MEMORY(error)) && CUDA_OK(cudaSetDevice(card->index), error) &&
      CUDA_OK(cudaMalloc(&address, bytes), error) &&
      CUDA_OK(cudaMemsetAsync(address, 0, bytes, card->stream), error)) {
    *allocation = {address, bytes};
    if (tsearch(allocation, &card->allocations, compare_addresses) || FAIL_MEMORY(error))
      return address;
  }
  cudaFree(address);
  free(allocation);
  backend->used -= bytes;
  return nullptr;
}

void card_release(Backend *backend, void *memory) {
  Card *card = card_of(backend);
  Allocation key = {memory, 0};
  auto **found = static_cast<Allocation **>(tfind(&key, &card->allocations, compare_addresses));
  if (!found) return;
  Allocation *allocation = *found;
  Error ignored;
  card_flush(card, &ignored);  // a waiting put may be meant for this memory
  cudaFree(memory);
  backend->used -= allocation->bytes;
  tdelete(&key, &card->allocations, compare_addresses);
  free(allocation);
}

void *card_allocate_shared(Backend *backend, size_t bytes, Error *error) {
  void *memory;
  if (!CUDA_OK(cudaSetDevice(card_of(backend)->index), error)) return nullptr;
  if (CUDA_OK(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped), error))
    return memset(memory, 0, bytes);
  if (error->fault == FAULT_MEMORY) (void)FAIL_MEMORY(error);
  return nullptr;
}

void card_release_shared(Backend *, void *memory) { cudaFreeHost(memory); }

size_t card_free_memory(Backend *backend) {
  size_t free_bytes, total;
  bool known = cudaSetDevice(card_of(backend)->index) == cudaSuccess &&
               cudaMemGetInfo(&free_bytes, &total) == cudaSuccess;
  return known ? free_bytes : 0;
}

static __global__ void scatter_kernel(const Chunk *chunk, int count) {
  int index = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
  if (index >= count) return;
  Piece piece = chunk->pieces[index];
  const char *from = chunk->data + piece.offset;
  if ((uintptr_t(piece.to) | piece.bytes) % 4) {
    for (int i = lane; i < piece.bytes; i += 32) piece.to[i] = from[i];
    return;
  }
  int words[PIECE_BYTES / 128];  // all reads cross the bus together
#pragma unroll
  for (int i = 0; i < PIECE_BYTES / 128; i++)
    if (4 * (32 * i + lane) < piece.bytes)
      words[i] = reinterpret_cast<const int *>(from)[32 * i + lane];
#pragma unroll
  for (int i = 0; i < PIECE_BYTES / 128; i++)
    if (4 * (32 * i + lane) < piece.bytes)
      reinterpret_cast<int *>(piece.to)[32 * i + lane] = words[i];
}

bool card_flush(Card *card, Error *error) {
  Staging &s = card->staging;
  if (!CUDA_OK(cudaSetDevice(card->index), error)) return false;
  if (s.count == 0) return true;
  scatter_kernel<<<ceil_div(s.count, 4), 128, 0, card->stream>>>(&s.chunks[s.current], s.count);
  cudaEvent_t drained = s.drained[s.current];
  s.current = (s.current + 1) % STAGING_CHUNKS;
  s.count = s.bytes = 0;
  return CUDA_OK(cudaGetLastError(), error) &&
         CUDA_OK(cudaEventRecord(drained, card->stream), error) &&
         CUDA_OK(cudaEventSynchronize(s.drained[s.current]), error);
}

bool card_put(Backend *backend, void *to, const void *from, size_t bytes, Error *error) {
  Card *card = card_of(backend);
  Staging &s = card->staging;
  if (bytes > SMALL_PUT)  // the driver has read pageable memory by the time it returns
    return card_flush(card, error) &&
           CUDA_OK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, card->stream), error);
  for (size_t done = 0; done < bytes; done += PIECE_BYTES) {
    uint32_t size = bytes - done < PIECE_BYTES ? bytes - done : size_t(PIECE_BYTES);
    if ((s.count == CHUNK_PIECES || s.bytes + size > CHUNK_BYTES) && !card_flush(card, error))
      return false;
    Chunk &chunk = s.chunks[s.current];
    chunk.pieces[s.count++] = {static_cast<char *>(to) + done, uint32_t(s.bytes), size};
    memcpy(chunk.data + s.bytes, static_cast<const char *>(from) + done, size);
    s.bytes += round_up(size, 4);
  }
  return true;
}

bool card_get(Backend *backend, void *to, const void *from, size_t bytes, Error *error) {
  Card *card = card_of(backend);
  return card_flush(card, error) &&
         CUDA_OK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, card->stream), error);
}

bool card_copy(Backend *backend, void *to, size_t stride, const void *from, size_t bytes,
               size_t rows, Error *error) {
  Card *card = card_of(backend);
  constexpr cudaMemcpyKind WITHIN = cudaMemcpyDeviceToDevice;
  if (!card_flush(card, error)) return false;
  if (stride == bytes)  // a pitch cannot be as large as a cache
    return CUDA_OK(cudaMemcpyAsync(to, from, rows * bytes, WITHIN, card->stream), error);
  return CUDA_OK(cudaMemcpy2DAsync(to, stride, from, bytes, bytes, rows, WITHIN, card->stream),
                 error);
}

bool memory_open(Card *card, Error *error) {
  for (cudaEvent_t &event : card->staging.drained)
    if (!CUDA_OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), error)) return false;
  size_t bytes = STAGING_CHUNKS * sizeof(Chunk) + sizeof(int);
  card->staging.chunks = static_cast<Chunk *>(card_allocate_shared(&card->base, bytes, error));
  if (!card->staging.chunks) return false;
  card->weight_fault = reinterpret_cast<int *>(card->staging.chunks + STAGING_CHUNKS);
  card->upload = card_allocate(&card->base, UPLOAD_BYTES, error);
  return card->upload != nullptr;
}

void memory_close(Card *card) {
  card_release(&card->base, card->upload);
  card_release_shared(&card->base, card->staging.chunks);
  for (cudaEvent_t event : card->staging.drained)
    if (event) cudaEventDestroy(event);
}
