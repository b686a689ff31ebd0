// Finds the spans of a text that a translation must carry through unchanged: placeholders, tags,
// addresses, code, and whatever the model cannot read.
#pragma once

#include "text/prose/alphabet.h"

typedef enum {
  PROTECT_WORD,     // has the place of a word, and may move: {name}, a URL, Dvořák
  PROTECT_ORDERED,  // the same, but these keep their order among themselves: %s
  PROTECT_MARK,     // no part of the sentence's grammar: an emoji, <img>
  PROTECT_OPEN,     // markup that stays paired and nested: <b>
  PROTECT_CLOSE,    // </b>
  PROTECT_BREAK,    // no sentence goes on across it: <br>, </li>
} ProtectKind;

// Bytes [start, end) of a text.
typedef struct {
  size_t start, end;
  ProtectKind kind;
  int partner;  // set by protect_find: the other of an opening and a closing span, or -1
} Protected;

// Starts zeroed; the owner frees `items`.
typedef struct {
  Protected *items;
  int count;
} ProtectedList;

// A compiled regular expression whose matches are protected. Threads may share one.
typedef struct ProtectRule ProtectRule;

// A faulty expression is FAULT_USAGE.
ProtectRule *protect_rule_create(const char *regex, Error *);
// The rule for placeholders, tags, addresses, paths and code.
ProtectRule *protect_rule_builtin(Error *);
void protect_rule_free(ProtectRule *);

typedef struct {
  const Alphabet *alphabet;
  const ProtectRule *builtin;
  ProtectRule *const *rules;  // the user's
  int rule_count;
  // Also try each word as a whole, which is slow. Marian's vocabulary can lack a piece whose
  // letters it has.
  bool tries_words;
} Protector;

// Adds the spans of valid UTF-8 to those that are in the list already, and leaves it sorted,
// without overlaps, and paired.
bool protect_find(const Protector *, Slice text, ProtectedList *, Error *);
// Adds only the matches of one rule, in order.
bool protect_find_matches(const ProtectRule *, Slice text, ProtectedList *, Error *);

// The first span that ends after `at`; the list's count if there is none.
int protect_first_after(const ProtectedList *, size_t at);

static inline bool protect_is_word(ProtectKind kind) { return kind <= PROTECT_ORDERED; }
