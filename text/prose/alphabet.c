#include "text/prose/alphabet.h"

#include "base/list.h"
#include "text/language.h"
#include "text/prose/characters.h"
#include "text/tokenizer/recipe.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/param.h>

enum { CHARACTERS = 0x110000, UNASKED = 0, READ, UNREAD };

// A small letter that the model can write and whose capital it cannot.
typedef struct {
  int32_t letter;
  Slice *sequels;  // what follows it in each token that has it
  int count;
} Orphan;

// What is worked out only when it is first needed.
typedef struct {
  pthread_mutex_t lock;
  bool orphans_found;
  Orphan *orphans;
  int orphan_count;
  atomic_uchar verdicts[CHARACTERS];
} Memo;

struct Alphabet {
  const Tokenizer *tokenizer;
  Memo *memo;
};

Alphabet *alphabet_open(const Tokenizer *tokenizer, Error *error) {
  Alphabet *alphabet = malloc(sizeof *alphabet);
  Memo *memo = alphabet ? calloc(1, sizeof *memo) : NULL;
  if (!memo) {
    free(alphabet);
    (void)FAIL_MEMORY(error);
    return NULL;
  }
  pthread_mutex_init(&memo->lock, NULL);
  *alphabet = (Alphabet){tokenizer, memo};
  return alphabet;
}

void alphabet_close(Alphabet *alphabet) {
  if (!alphabet) return;
  Memo *memo = alphabet->memo;
  for (int i = 0; i < memo->orphan_count; i++) free(memo->orphans[i].sequels);
  free(memo->orphans);
  pthread_mutex_destroy(&memo->lock);
  free(memo);
  free(alphabet);
}

// Any language and any prefix will do, since only the text's own tokens are looked at.
static bool encode_source(const Tokenizer *tokenizer, Slice text, Tokens *tokens) {
  Direction direction = language_none();
  direction.prefix = " ";
  direction.source_id = tokenizer->languages.count ? tokenizer->languages.list[0].id : -1;
  EncodeOptions how = {.role = TEXT_INPUT, .direction = &direction};
  Error ignored;  // the text then counts as unreadable, which loses nothing
  return tokenizer_encode(tokenizer, text.bytes, text.length, how, tokens, &ignored) &&
         (!tokens->unknown || tokenizer_unknown_id(tokenizer) < 0);
}

static bool spells(const Tokenizer *tokenizer, const Tokens *tokens, Slice text) {
  for (int i = tokens->opening; i < tokens->count - tokens->closing; i++) {
    Slice token = vocabulary_token(tokenizer->source.vocabulary, tokens->ids[i]);
    if (token.bytes && (memmem(token.bytes, token.length, text.bytes, text.length) ||
                        slice_starts_with(token, slice_of("<0x"))))
      return true;
  }
  return false;
}

static bool find_verdict(const Tokenizer *tokenizer, int32_t character) {
  if (character == '\n' || character == '\r' || character == '\t' || character == ' ') return true;
  if (character_is_in(character, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CC)) return false;
  if (tokenizer_unknown_id(tokenizer) < 0) return true;
  uint8_t bytes[4];
  Slice text = {(const char *)bytes, (size_t)utf8proc_encode_char(character, bytes)};
  bool wide_ascii = character >= 0xFF01 && character <= 0xFF5E;
  bool symbol = character_is_in(character, UTF8PROC_CATEGORY_SM, UTF8PROC_CATEGORY_SO) ||
                character_is_in(character, UTF8PROC_CATEGORY_NO, UTF8PROC_CATEGORY_NO);
  Tokens tokens = {0};
  bool reads = encode_source(tokenizer, text, &tokens) &&
               (!symbol || wide_ascii || spells(tokenizer, &tokens, text));
  tokens_free(&tokens);
  return reads;
}

bool alphabet_reads(const Alphabet *alphabet, int32_t character) {
  atomic_uchar *known = &alphabet->memo->verdicts[character];
  unsigned char verdict = atomic_load_explicit(known, memory_order_relaxed);
  if (verdict == UNASKED) {
    verdict = find_verdict(alphabet->tokenizer, character) ? READ : UNREAD;
    atomic_store_explicit(known, verdict, memory_order_relaxed);
  }
  return verdict == READ;
}

bool alphabet_reads_text(const Alphabet *alphabet, Slice text) {
  Tokens tokens = {0};
  bool reads = encode_source(alphabet->tokenizer, text, &tokens);
  tokens_free(&tokens);
  return reads;
}

bool alphabet_writes(const Alphabet *alphabet, Slice text) {
  Tokens tokens = {0};
  Error ignored;
  bool writes = tokenizer_encode(alphabet->tokenizer, text.bytes, text.length,
                                 (EncodeOptions){.role = TEXT_BARE}, &tokens, &ignored) &&
                !tokens.unknown;
  tokens_free(&tokens);
  return writes;
}

const char *alphabet_substitute(const Alphabet *alphabet, int32_t character) {
  static const struct {
    const char *these, *become[3];
  } KINDS[] = {
      {"'‘’‚‛‹›ʼ", {"'", "’"}}, {"\"“”„‟«»「」『』", {"\"", "“", "'"}},         {"‐‑‒–−", {"-"}},
      {"—―", {"–", "-"}},       {"\u00AD\u200B\u200E\u200F\u2060\uFEFF", {""}},  // spaces of no
                                                                                 // width
  };
  if (utf8_is_space(character)) return " ";
  uint8_t bytes[5] = {0};
  utf8proc_encode_char(character, bytes);
  for (size_t i = 0; character && i < sizeof KINDS / sizeof *KINDS; i++) {
    if (!strstr(KINDS[i].these, (const char *)bytes)) continue;
    for (const char *const *other = KINDS[i].become; other < KINDS[i].become + 3 && *other; other++)
      if (!**other || alphabet_reads(alphabet, utf8_character(*other))) return *other;
  }
  return NULL;
}

size_t alphabet_special_length(const Alphabet *alphabet, Slice text) {
  const Vocabulary *added = &alphabet->tokenizer->added.vocabulary;
  if (!text.length || !added->first_bytes[(uint8_t)text.bytes[0]]) return 0;
  Prefix token = vocabulary_longest_prefix(added, text);
  return token_flags(alphabet->tokenizer, token.id) & TOKEN_SPECIAL ? token.length : 0;
}

static bool is_orphan(const Alphabet *alphabet, Slice token) {
  if (!token.length || token.length != utf8_size(token.bytes[0])) return false;
  int32_t letter = utf8_character(token.bytes), capital = utf8proc_toupper(letter);
  // No word starts with ß, and its capital is hardly used.
  if (!character_is_small(letter) || capital == letter || letter == 0xDF) return false;
  uint8_t bytes[4];
  Slice text = {(const char *)bytes, (size_t)utf8proc_encode_char(capital, bytes)};
  return vocabulary_find(alphabet->tokenizer->target.vocabulary, text) < 0 &&
         !alphabet_writes(alphabet, text);
}

// Without memory some are missed, and their holes are then avoided by the search.
static void find_orphans(const Alphabet *alphabet) {
  const Vocabulary *vocabulary = alphabet->tokenizer->target.vocabulary;
  Memo *memo = alphabet->memo;
  Error ignored;
  int32_t lowest = CHARACTERS;  // most letters of most tokens lie below every orphan
  for (int32_t id = 0; id < vocabulary->size; id++) {
    Slice token = vocabulary_token(vocabulary, id);
    if (!is_orphan(alphabet, token)) continue;
    Orphan orphan = {.letter = utf8_character(token.bytes)};
    lowest = MIN(lowest, orphan.letter);
    (void)LIST_APPEND(memo->orphans, memo->orphan_count, &orphan, &ignored);
  }
  for (int32_t id = 0; memo->orphan_count && id < vocabulary->size; id++) {
    Slice token = vocabulary_token(vocabulary, id);
    for (size_t at = 0; at < token.length;) {
      int32_t letter = character_at(token, at);
      at += utf8_size(token.bytes[at]);
      if (letter < lowest) continue;
      Slice sequel = slice_part(token, at, token.length);
      for (Orphan *orphan = memo->orphans; orphan < memo->orphans + memo->orphan_count; orphan++)
        if (orphan->letter == letter)
          (void)LIST_APPEND(orphan->sequels, orphan->count, &sequel, &ignored);
    }
  }
}

// Each token in which the letter goes on as `rest` does counts, and the further the more.
static int64_t evidence(const Orphan *orphan, Slice rest) {
  enum { FURTHEST = 4 };
  int64_t sum = 0;
  for (const Slice *sequel = orphan->sequels; sequel < orphan->sequels + orphan->count; sequel++) {
    size_t same = 0, most = MIN(MIN(sequel->length, rest.length), FURTHEST);
    while (same < most && sequel->bytes[same] == rest.bytes[same]) same++;
    while (same && same < rest.length && utf8_continues(rest.bytes[same])) same--;
    if (same || (!rest.length && !sequel->length)) sum += (int64_t)1 << 5 * same;
  }
  return sum;
}

int alphabet_guess_capitals(const Alphabet *alphabet, Slice rest, int32_t letters[MAX_CAPITALS]) {
  Memo *memo = alphabet->memo;
  pthread_mutex_lock(&memo->lock);
  if (!memo->orphans_found) find_orphans(alphabet);
  memo->orphans_found = true;
  pthread_mutex_unlock(&memo->lock);
  int64_t weights[MAX_CAPITALS];
  int count = 0;
  for (int i = 0; i < memo->orphan_count; i++) {
    int64_t weight = evidence(&memo->orphans[i], rest);
    if (count == MAX_CAPITALS && weight <= weights[count - 1]) continue;
    int at = count < MAX_CAPITALS ? count++ : count - 1;
    for (; at > 0 && weights[at - 1] < weight; at--) {
      weights[at] = weights[at - 1];
      letters[at] = letters[at - 1];
    }
    weights[at] = weight;
    letters[at] = memo->orphans[i].letter;
  }
  while (count > 1 && weights[0] && !weights[count - 1]) count--;
  return count;
}
