// Inside a string nearly every token is allowed, and walking them all takes over a millisecond.
// So the tokens that are nothing but a few plain characters come from ready masks, and the walk
// passes over every branch that has no others.
#include "text/grammar/token_trie.h"

#include <stdlib.h>
#include <sys/param.h>

enum { LONGEST_TOKEN = 1024, MOST_PLAIN = 32, NOT_PLAIN = MOST_PLAIN + 1 };

// In depth-first order.
typedef struct {
  int32_t token;  // that ends here, or -1
  int32_t end;    // of its branch
  uint16_t depth;
  uint8_t byte;
  uint8_t reach;  // the most plain characters of a token in its branch, or NOT_PLAIN
} TrieNode;

struct TokenTrie {
  const TokenTexts *texts;
  TrieNode *nodes;
  int32_t count;
  int32_t *twins;   // [token]: the next one with the same text, or -1
  uint32_t *plain;  // [n]: the mask of the tokens of at most n plain characters
};

Slice token_trie_text(const TokenTrie *trie, int32_t token) {
  const TokenTexts *texts = trie->texts;
  if (token < 0 || token >= texts->count || texts->special[token]) return slice_of("");
  return (Slice){texts->bytes + texts->starts[token],
                 (size_t)(texts->starts[token + 1] - texts->starts[token])};
}

size_t token_trie_words(const TokenTrie *trie) { return ((size_t)trie->texts->count + 31) / 32; }

static void allow(uint32_t *mask, int32_t token) { mask[token / 32] |= 1U << token % 32; }

static uint8_t plain_length(Slice text) {
  if (!utf8_is_valid(text)) return NOT_PLAIN;
  uint8_t count = 0;
  for (size_t at = 0; at < text.length; at += utf8_size(text.bytes[at]))
    if (++count == NOT_PLAIN || !character_is_plain(utf8_character(text.bytes + at)))
      return NOT_PLAIN;
  return count;
}

typedef struct {
  Slice text;
  int32_t token;
} Entry;

static int key_at(const Entry *entry, size_t depth) {
  return depth < entry->text.length ? 1 + (uint8_t)entry->text.bytes[depth] : 0;
}

static int compare_entries(const void *left, const void *right) {
  const Entry *a = left, *b = right;
  int order = memcmp(a->text.bytes, b->text.bytes, MIN(a->text.length, b->text.length));
  return order ? order : (int)a->text.length - (int)b->text.length;
}

// The first request with a constraint waits for this. Dealing entries out by their first bytes
// leaves qsort only short runs.
static void sort_entries(Entry *entries, Entry *spare, int count, size_t depth) {
  enum { KEYS = 257, FEW = 16, DEEPEST = 6 };
  if (count <= FEW || depth == DEEPEST) {
    qsort(entries, (size_t)count, sizeof *entries, compare_entries);
    return;
  }
  int ends[KEYS + 1] = {0};
  for (int i = 0; i < count; i++) ends[key_at(&entries[i], depth) + 1]++;
  for (int key = 1; key < KEYS; key++) ends[key] += ends[key - 1];
  for (int i = 0; i < count; i++) spare[ends[key_at(&entries[i], depth)]++] = entries[i];
  memcpy(entries, spare, (size_t)count * sizeof *entries);
  for (int key = 1; key < KEYS; key++)
    if (ends[key] - ends[key - 1] > 1)
      sort_entries(entries + ends[key - 1], spare, ends[key] - ends[key - 1], depth + 1);
}

static void add_sorted(TokenTrie *trie, const Entry *entries, int count) {
  int32_t path[LONGEST_TOKEN] = {0};
  size_t open = 0, words = token_trie_words(trie);
  for (const Entry *entry = entries; entry < entries + count; entry++) {
    Slice text = entry->text;
    size_t shared = 0;
    while (shared < open && shared < text.length &&
           trie->nodes[path[shared]].byte == (uint8_t)text.bytes[shared])
      shared++;
    for (open = shared; open < text.length; open++)
      trie->nodes[path[open] = trie->count++] =
          (TrieNode){-1, 0, (uint16_t)open, (uint8_t)text.bytes[open], 0};
    uint8_t length = plain_length(text);
    for (size_t at = 0; at < open; at++) {
      TrieNode *node = &trie->nodes[path[at]];
      node->end = trie->count;
      node->reach = MAX(node->reach, length);
    }
    TrieNode *last = &trie->nodes[path[open - 1]];
    trie->twins[entry->token] = last->token;
    last->token = entry->token;
    if (length != NOT_PLAIN) allow(trie->plain + length * words, entry->token);
  }
  for (size_t i = words; i < NOT_PLAIN * words; i++) trie->plain[i] |= trie->plain[i - words];
}

static bool build(TokenTrie *trie) {
  size_t tokens = (size_t)trie->texts->count;
  Entry *entries = calloc(2 * tokens + 1, sizeof *entries);
  trie->nodes = calloc((size_t)trie->texts->starts[tokens] + 1, sizeof *trie->nodes);
  trie->twins = calloc(tokens + 1, sizeof *trie->twins);
  trie->plain = calloc(NOT_PLAIN * token_trie_words(trie) + 1, sizeof *trie->plain);
  bool ok = entries && trie->nodes && trie->twins && trie->plain;
  int count = 0;
  for (int32_t token = 0; ok && token < (int32_t)tokens; token++) {
    Slice text = token_trie_text(trie, token);
    if (text.length && text.length <= LONGEST_TOKEN) entries[count++] = (Entry){text, token};
  }
  if (ok) sort_entries(entries, entries + tokens, count, 0);
  if (ok) add_sorted(trie, entries, count);
  free(entries);
  return ok;
}

TokenTrie *token_trie_create(const TokenTexts *texts, Error *error) {
  TokenTrie *trie = calloc(1, sizeof *trie);
  if (trie) trie->texts = texts;
  if (trie && build(trie)) return trie;
  token_trie_free(trie);
  (void)FAIL_MEMORY(error);
  return NULL;
}

void token_trie_free(TokenTrie *trie) {
  if (!trie) return;
  free(trie->nodes);
  free(trie->twins);
  free(trie->plain);
  free(trie);
}

static bool refuses_plain(Automaton *a, int32_t state) {
  const StateRow *row = automaton_row(a, state);
  for (int byte = 0; row && byte < 256; byte++)
    if (row->next[byte] != DEAD && character_is_plain(byte)) return false;
  return row;
}

void token_trie_find(const TokenTrie *trie, Automaton *a, int32_t state, uint32_t *mask) {
  size_t room = 0, words = token_trie_words(trie);
  int32_t last = state;
  for (int32_t next; room < MOST_PLAIN && (next = automaton_after_plain(a, last)) != DEAD; room++)
    last = next;
  memcpy(mask, trie->plain + room * words, words * sizeof *mask);
  // Where a string is then full, longer plain tokens need no walk to be ruled out.
  size_t settled = room < MOST_PLAIN && refuses_plain(a, last) ? MOST_PLAIN : room;
  const StateRow *rows[LONGEST_TOKEN + 1];
  rows[0] = automaton_row(a, state);
  for (int32_t at = 0; at < trie->count && !a->overwhelmed;) {
    TrieNode node = trie->nodes[at];
    int32_t next = node.reach > settled ? rows[node.depth]->next[node.byte] : DEAD;
    if (next == DEAD) {
      at = node.end;
      continue;
    }
    for (int32_t token = node.token; token >= 0; token = trie->twins[token]) allow(mask, token);
    if (++at < node.end) rows[node.depth + 1] = automaton_row(a, next);
  }
}
