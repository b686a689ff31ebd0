// From --from and --to to what a request needs. A language is named as people name it ("de",
// "deu") or by the model's own code ("de_DE", "deu_Latn").
#pragma once

#include "text/tokenizer/tokenizer.h"

// `from` and `to` are NULL when not given, and so is the tokenizer of a model without one. A
// language that the model lacks, or needs and was not given, is FAULT_USAGE with the choices.
// The result lives as long as the model. Any thread may call this.
bool language_direction(const Model *, const Tokenizer *, const char *from, const char *to,
                        Direction *, Error *);

// The same for a caller that only tokenizes inputs, and so needs no --to for the decoder.
bool language_input_direction(const Model *, const Tokenizer *, const char *from, const char *to,
                              Direction *, Error *);

// Fails only for a language that is given and that the model lacks.
bool language_check(const Model *, const Tokenizer *, const char *from, const char *to, Error *);

// The direction of a model that names no languages.
Direction language_none(void);

// Without `to`, a model with several tags and one target language gets that language's tag. This
// takes it back, since transformers sends none.
void language_omit_own_tag(const Tokenizer *, Direction *);

// The bytes of the model's language tag that the text starts with, such as ">>fra<< " or "<2de> ",
// with one space after it. 0 if there is none.
size_t language_leading_tag(const Tokenizer *, Slice text);

// What goes before one input: the direction's prefix, or "" if the text starts with a language tag
// of its own. FAULT_USAGE if the model needs a tag and neither has one.
bool language_prefix(const Tokenizer *, const Direction *, Slice text, const char **prefix,
                     Error *);

// Whether translating is all that the model does, so that long lines can be split. T5 has
// translation among its tasks but is no translation model.
bool language_translates(const Tokenizer *);

// Whether the model has a language by exactly this code or token. The tokenizer may be NULL.
bool language_is_listed(const Tokenizer *, const char *code);

// Replaces `text` with one line for people, such as "en to de, en to fr"; empty if the model names
// no languages. The tokenizer may be NULL.
bool language_describe(const Model *, const Tokenizer *, Text *, Error *);

// Names each language by its shortest code that means no other, perhaps more than once, and says
// whether it is a source or a target.
typedef void LanguageVisitor(void *context, const char *code, bool source, bool target);
void language_list(const Model *, const Tokenizer *, LanguageVisitor *, void *context);

// The hub id of the OPUS-MT model for a pair, such as "Helsinki-NLP/opus-mt-en-de", or with `big`
// that of the later "tc-big" series. Whether it exists is for the hub to say. A missing or
// malformed language is FAULT_USAGE.
bool language_opus_model(const char *from, const char *to, bool big, char *id, size_t size,
                         Error *);
