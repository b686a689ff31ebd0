// The hash grows a byte at a time, so that every prefix of a text can be tried in one pass. That
// does the work of a trie, and is several times quicker to build.
#include "text/tokenizer/vocabulary.h"

#include <stdlib.h>
#include <sys/random.h>

enum { HEADER_BYTES = 8 };

typedef struct VocabularySlot {
  uint32_t check;  // the hash's top half
  uint32_t start;  // of the text in the records; 0: a free slot
} Slot;

uint64_t vocabulary_seed(void) {
  uint64_t seed = 0;
  if (getrandom(&seed, sizeof seed, GRND_NONBLOCK) != sizeof seed) seed = (uintptr_t)&seed;
  return (seed ^ 0x9E3779B97F4A7C15U) | 1;
}

static uint64_t hash_byte(const Vocabulary *vocabulary, uint64_t hash, char byte) {
  return ((hash << 29 | hash >> 35) + (uint8_t)byte + 1) * vocabulary->seed;
}

static uint64_t hash_text(const Vocabulary *vocabulary, Slice text) {
  uint64_t hash = 0;
  for (size_t at = 0; at < text.length; at++) hash = hash_byte(vocabulary, hash, text.bytes[at]);
  return hash;
}

static int32_t id_at(const Vocabulary *vocabulary, uint32_t start) {
  return (int32_t)word_at(vocabulary->records + start - HEADER_BYTES, 0);
}

static Slice text_at(const Vocabulary *vocabulary, uint32_t start) {
  const char *bytes = vocabulary->records + start;
  return (Slice){bytes, word_at(bytes - HEADER_BYTES, 1)};
}

// The slot that holds the text, or the free one where it would go.
static Slot *slot_for(const Vocabulary *vocabulary, uint64_t hash, Slice text) {
  uint32_t check = (uint32_t)(hash >> 32);
  for (uint32_t index = check ^ check >> 15;; index++) {
    Slot *slot = &vocabulary->slots[index & vocabulary->slot_mask];
    if (!slot->start) return slot;
    if (slot->check == check && slice_equals(text_at(vocabulary, slot->start), text)) return slot;
  }
}

static bool check_record(int64_t id, size_t length, Error *error) {
  if (id < 0 || id >= MAX_TOKEN_IDS)
    return FAIL(error, "token id %lld is not from 0 to %d", (long long)id, MAX_TOKEN_IDS - 1);
  return length <= MAX_TOKEN_BYTES ||
         FAIL(error, "token %d is longer than %d bytes", (int)id, MAX_TOKEN_BYTES);
}

bool vocabulary_add_record(Text *records, int64_t id, Slice token, Error *error) {
  uint32_t header[] = {(uint32_t)id, (uint32_t)token.length};
  return check_record(id, token.length, error) && text_add(records, header, sizeof header, error) &&
         text_add(records, token.bytes, token.length, error);
}

static bool measure(Vocabulary *vocabulary, Slice records, size_t *count, Error *error) {
  if (records.length > INT32_MAX) return FAIL(error, "the vocabulary is larger than 2 GiB");
  for (size_t at = 0; at < records.length; ++*count) {
    size_t left = records.length - at;
    if (left < HEADER_BYTES || word_at(records.bytes + at, 1) > left - HEADER_BYTES)
      return FAIL(error, "the vocabulary is cut off");
    int32_t id = id_at(vocabulary, (uint32_t)at + HEADER_BYTES);
    Slice text = text_at(vocabulary, (uint32_t)at + HEADER_BYTES);
    if (!check_record(id, text.length, error)) return false;
    if (!utf8_is_valid(text)) return FAIL(error, "token %d is not UTF-8", id);
    if (id >= vocabulary->size) vocabulary->size = id + 1;
    if (text.length > vocabulary->longest) vocabulary->longest = text.length;
    if (text.length) vocabulary->first_bytes[(uint8_t)text.bytes[0]] = true;
    at += HEADER_BYTES + text.length;
  }
  return true;
}

bool vocabulary_open(Vocabulary *vocabulary, Slice records, Error *error) {
  *vocabulary = (Vocabulary){.records = records.bytes, .seed = vocabulary_seed()};
  size_t count = 0, slots = 16;
  if (!measure(vocabulary, records, &count, error)) return false;
  while (slots < 2 * count) slots *= 2;
  vocabulary->slot_mask = (uint32_t)slots - 1;
  vocabulary->slots = calloc(slots, sizeof(Slot));
  vocabulary->by_id = calloc((size_t)vocabulary->size + 1, sizeof *vocabulary->by_id);
  if (!vocabulary->slots || !vocabulary->by_id) return FAIL_MEMORY(error);
  for (uint32_t start = HEADER_BYTES; start <= records.length;) {
    Slice text = text_at(vocabulary, start);
    uint64_t hash = hash_text(vocabulary, text);
    Slot *slot = slot_for(vocabulary, hash, text);
    vocabulary->count += !slot->start;
    *slot = (Slot){(uint32_t)(hash >> 32), start};
    vocabulary->by_id[id_at(vocabulary, start)] = start;
    start += (uint32_t)text.length + HEADER_BYTES;
  }
  return true;
}

void vocabulary_close(Vocabulary *vocabulary) {
  free(vocabulary->slots);
  free(vocabulary->by_id);
  *vocabulary = (Vocabulary){0};
}

int32_t vocabulary_find(const Vocabulary *vocabulary, Slice token) {
  if (!vocabulary->count || token.length > vocabulary->longest) return -1;
  const Slot *slot = slot_for(vocabulary, hash_text(vocabulary, token), token);
  return slot->start ? id_at(vocabulary, slot->start) : -1;
}

Slice vocabulary_token(const Vocabulary *vocabulary, int32_t id) {
  if (id < 0 || id >= vocabulary->size || !vocabulary->by_id[id]) return (Slice){0};
  return text_at(vocabulary, vocabulary->by_id[id]);
}

bool vocabulary_next_prefix(const Vocabulary *vocabulary, Slice text, Prefix *prefix) {
  size_t limit = text.length < vocabulary->longest ? text.length : vocabulary->longest;
  uint64_t hash = prefix->hash;
  for (size_t length = prefix->length + 1; length <= limit; length++) {
    hash = hash_byte(vocabulary, hash, text.bytes[length - 1]);
    if (length < text.length && utf8_continues(text.bytes[length])) continue;
    const Slot *slot = slot_for(vocabulary, hash, (Slice){text.bytes, length});
    if (!slot->start) continue;
    *prefix = (Prefix){id_at(vocabulary, slot->start), length, hash};
    return true;
  }
  return false;
}

Prefix vocabulary_longest_prefix(const Vocabulary *vocabulary, Slice text) {
  Prefix prefix = {0};
  while (vocabulary_next_prefix(vocabulary, text, &prefix)) continue;
  return prefix;
}
