// Byte-pair encoding: a word starts as one symbol for each character, and the best-ranked pair of
// neighbours merges until none can. A heap of pairs keeps a huge word at n log n.
#include "text/tokenizer/encoder.h"

#include <stdlib.h>

enum { MERGE_LEFT, MERGE_RIGHT, MERGE_RESULT, MERGE_WORDS };

typedef struct {
  int32_t id;              // -1 once merged into its left neighbour
  int32_t previous, next;  // -1 at the ends
  uint32_t start, end;     // bytes of the word
} Symbol;

// A pair is its rank above its left symbol's index, so that the smallest is the one to merge.
typedef struct {
  uint64_t *pairs;
  size_t count;
} Heap;

static int32_t merge_part(const Words *words, uint32_t rank, int part) {
  return (int32_t)word_at(words->merges, (size_t)rank * MERGE_WORDS + (size_t)part);
}

static bool merge_joins(const Words *words, uint32_t rank, int32_t left, int32_t right) {
  return merge_part(words, rank, MERGE_LEFT) == left &&
         merge_part(words, rank, MERGE_RIGHT) == right;
}

// The slot that holds the pair, or the free one where it would go.
static uint32_t *merge_slot(const Tokenizer *tokenizer, int32_t left, int32_t right) {
  const Words *words = &tokenizer->words;
  uint64_t hash = ((uint64_t)left << 32 | (uint64_t)right) * tokenizer->vocabulary.seed;
  hash = (hash ^ hash >> 32) * tokenizer->vocabulary.seed;
  uint64_t mask = ((uint64_t)1 << words->merge_bits) - 1;
  for (uint64_t index = hash >> (64 - words->merge_bits);; index++) {
    uint32_t *slot = &words->merge_slots[index & mask];
    if (!*slot || merge_joins(words, *slot - 1, left, right)) return slot;
  }
}

bool bpe_open(Tokenizer *tokenizer, Slice merges, Error *error) {
  Words *words = &tokenizer->words;
  size_t count = merges.length / (MERGE_WORDS * sizeof(uint32_t));
  if (count * MERGE_WORDS * sizeof(uint32_t) != merges.length || merges.length > INT32_MAX)
    return FAIL(error, "the table of merges has the wrong size");
  for (size_t i = 0; i < count * MERGE_WORDS; i++)
    if (word_at(merges.bytes, i) >= (uint32_t)tokenizer->vocabulary.size)
      return FAIL(error, "merge %zu has an id outside the vocabulary", i / MERGE_WORDS + 1);
  words->merges = merges.bytes;
  for (words->merge_bits = 4; (size_t)1 << words->merge_bits < 2 * count;) words->merge_bits++;
  words->merge_slots = calloc((size_t)1 << words->merge_bits, sizeof *words->merge_slots);
  if (!words->merge_slots) return FAIL_MEMORY(error);
  for (uint32_t rank = 0; rank < count; rank++)
    *merge_slot(tokenizer, merge_part(words, rank, MERGE_LEFT),
                merge_part(words, rank, MERGE_RIGHT)) = rank + 1;
  return true;
}

static void heap_push(Heap *heap, uint64_t pair) {
  size_t at = heap->count++;
  for (; at > 0 && heap->pairs[(at - 1) / 2] > pair; at = (at - 1) / 2)
    heap->pairs[at] = heap->pairs[(at - 1) / 2];
  heap->pairs[at] = pair;
}

static uint64_t heap_pop(Heap *heap) {
  uint64_t best = heap->pairs[0], last = heap->pairs[--heap->count];
  size_t at = 0;
  for (size_t child = 1; child < heap->count; at = child, child = 2 * at + 1) {
    child += child + 1 < heap->count && heap->pairs[child + 1] < heap->pairs[child];
    if (last <= heap->pairs[child]) break;
    heap->pairs[at] = heap->pairs[child];
  }
  heap->pairs[at] = last;
  return best;
}

static void offer(const Tokenizer *tokenizer, Heap *heap, const Symbol *symbols, int32_t left) {
  if (left < 0 || symbols[left].next < 0) return;
  uint32_t slot = *merge_slot(tokenizer, symbols[left].id, symbols[symbols[left].next].id);
  if (slot) heap_push(heap, (uint64_t)(slot - 1) << 32 | (uint64_t)left);
}

static void merge_all(const Tokenizer *tokenizer, Symbol *symbols, int32_t count, Heap heap) {
  for (int32_t i = 0; i < count; i++) offer(tokenizer, &heap, symbols, i);
  while (heap.count) {
    uint64_t pair = heap_pop(&heap);
    uint32_t rank = (uint32_t)(pair >> 32);
    int32_t index = (int32_t)(pair & UINT32_MAX);
    Symbol *left = &symbols[index];
    if (left->next < 0) continue;
    Symbol *right = &symbols[left->next];
    if (!merge_joins(&tokenizer->words, rank, left->id, right->id)) continue;  // out of date
    left->id = merge_part(&tokenizer->words, rank, MERGE_RESULT);
    left->end = right->end;
    left->next = right->next;
    right->id = -1;
    if (left->next >= 0) symbols[left->next].previous = index;
    offer(tokenizer, &heap, symbols, left->previous);
    offer(tokenizer, &heap, symbols, index);
  }
}

static void add_symbol(Symbol *symbols, int32_t *count, int32_t id, size_t start, size_t end) {
  if (*count) symbols[*count - 1].next = *count;
  symbols[*count] = (Symbol){id, *count - 1, -1, (uint32_t)start, (uint32_t)end};
  ++*count;
}

// Without an unknown token, a character outside the vocabulary is left out, as in the reference.
static int32_t spell(const Encoder *encoder, Slice word, Symbol *symbols) {
  const Words *words = &encoder->tokenizer->words;
  int32_t count = 0;
  bool after_unknown = false;
  for (size_t at = 0, end; at < word.length; at = end) {
    end = at + utf8_size(word.bytes[at]);
    Slice character = {word.bytes + at, end - at};
    int32_t id = vocabulary_find(encoder->side->vocabulary, character);
    bool fuses = after_unknown && words->fuse_unknown;
    after_unknown = false;
    if (id >= 0) {
      add_symbol(symbols, &count, id, at, end);
    } else if (word_has_byte_ids(encoder, character)) {
      for (size_t i = at; i < end; i++)
        add_symbol(symbols, &count, word_byte_id(encoder, word.bytes[i]), i, i + 1);
    } else if (words->unknown_id >= 0) {
      if (!fuses) add_symbol(symbols, &count, words->unknown_id, at, end);
      symbols[count - 1].end = (uint32_t)end;
      after_unknown = true;
    }
  }
  return count;
}

bool bpe_encode(Encoder *encoder, Piece word) {
  size_t length = word.text.length;
  if (encoder->tokenizer->words.whole_words) {
    int32_t id = vocabulary_find(encoder->side->vocabulary, word.text);
    if (id >= 0) return encoder_emit(encoder, id, word, 0, length);
  }
  // Each merge takes one pair from the heap and adds at most two.
  encoder->scratch.length = encoder->more_scratch.length = 0;
  if (!text_reserve(&encoder->scratch, length * sizeof(Symbol), encoder->error) ||
      !text_reserve(&encoder->more_scratch, 2 * length * sizeof(uint64_t), encoder->error))
    return false;
  Symbol *symbols = (Symbol *)encoder->scratch.bytes;
  int32_t count = spell(encoder, word.text, symbols);
  merge_all(encoder->tokenizer, symbols, count, (Heap){(uint64_t *)encoder->more_scratch.bytes, 0});
  for (int32_t i = count ? 0 : -1; i >= 0; i = symbols[i].next)
    if (!encoder_emit(encoder, symbols[i].id, word, symbols[i].start, symbols[i].end)) return false;
  return true;
}
