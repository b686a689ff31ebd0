// A vocabulary's texts as a tree of bytes, to find the tokens that a state of an automaton allows.
#pragma once

#include "engine/model/settings.h"
#include "text/grammar/automaton.h"

// Never changes, so any number of threads may share one.
typedef struct TokenTrie TokenTrie;

// The texts must outlive it. Special tokens and those without a text are left out.
TokenTrie *token_trie_create(const TokenTexts *, Error *);
void token_trie_free(TokenTrie *);

// Nothing for a token that is left out.
Slice token_trie_text(const TokenTrie *, int32_t token);
// Of a mask, in which token t is bit t % 32 of word t / 32.
size_t token_trie_words(const TokenTrie *);
// Some may be missing if the automaton is overwhelmed.
void token_trie_find(const TokenTrie *, Automaton *, int32_t state, uint32_t *mask);
