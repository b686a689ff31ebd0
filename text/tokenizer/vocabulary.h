// Tokens by text and by id. A vocabulary is an index over borrowed records, which are also its
// form as an asset: a 32-bit id, a 32-bit length, and that many bytes of UTF-8.
#pragma once

#include "base/text.h"

enum { MAX_TOKEN_BYTES = 4096, MAX_TOKEN_IDS = 1 << 22 };

typedef struct {
  const char *records;
  struct VocabularySlot *slots;  // a hash table
  uint32_t *by_id;               // where each id's text starts; 0: the id has none
  uint64_t seed;
  uint32_t slot_mask;
  int count;  // of different texts
  int size;   // one more than the highest id
  size_t longest;
  bool first_bytes[256];
} Vocabulary;

bool vocabulary_add_record(Text *records, int64_t id, Slice token, Error *);

// Where records share a text or an id, the last one counts.
bool vocabulary_open(Vocabulary *, Slice records, Error *);
void vocabulary_close(Vocabulary *);

int32_t vocabulary_find(const Vocabulary *, Slice token);  // -1 if there is none
Slice vocabulary_token(const Vocabulary *, int32_t id);    // NULL bytes if there is none

// A token that a text starts with. Start from a zeroed one; each call finds the next longer.
typedef struct {
  int32_t id;
  size_t length;
  uint64_t hash;
} Prefix;

bool vocabulary_next_prefix(const Vocabulary *, Slice text, Prefix *);
// Its length is 0 if there is none.
Prefix vocabulary_longest_prefix(const Vocabulary *, Slice text);

// A different odd number in each process, so that no file can be made to collide in a hash table.
uint64_t vocabulary_seed(void);
