// Which characters a tokenizer can read and write. Any number of threads may share an alphabet.
#pragma once

#include "text/tokenizer/tokenizer.h"

typedef struct Alphabet Alphabet;

// The tokenizer must outlive it.
Alphabet *alphabet_open(const Tokenizer *, Error *);
void alphabet_close(Alphabet *);

// False if the character would reach the model as the unknown token, or is a symbol that the
// tokenizer would drop or turn into others, as it makes "102" of "10²".
bool alphabet_reads(const Alphabet *, int32_t character);
// The same for a text taken as a whole, as far as the unknown token goes.
bool alphabet_reads_text(const Alphabet *, Slice);
bool alphabet_writes(const Alphabet *, Slice);

// For a quote, a dash or a space that it cannot read: one that it can, which may be "". Else NULL.
const char *alphabet_substitute(const Alphabet *, int32_t character);

// The length of the special token, such as "</s>", that the text starts with; or 0.
size_t alphabet_special_length(const Alphabet *, Slice);

enum { MAX_CAPITALS = 5 };

// Where a model wrote the unknown token before `rest`, the small letters whose capitals it lacks
// and that its vocabulary makes likeliest there. `rest` is in small letters. Returns their number.
int alphabet_guess_capitals(const Alphabet *, Slice rest, int32_t letters[MAX_CAPITALS]);
