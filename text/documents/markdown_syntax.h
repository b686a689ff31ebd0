// What md4c does not tell: where markup ends, and the extensions that it reads as plain text.
#pragma once

#include "text/documents/inlines.h"

// Where the body starts: after YAML or TOML front matter.
size_t markdown_body_start(const Document *);

// The length of the "(target "title")" or "[label]" that the text starts with, or 0.
size_t markdown_target_length(Slice);

// The length of the word with lowered or raised parts, such as "H~2~O" or "m^2^", that the text
// starts with, or 0.
size_t markdown_indexed_length(Slice);

// The length of the "{ .class #id name=value }" that the text starts with, or 0.
size_t markdown_attributes_length(Slice);

// The length of the address, formula, footnote, citation, emoji, template or "==" at `at`, or 0.
size_t markdown_extension_length(Slice text, size_t at, ItemKind *);

// The length of the directive, such as "[!NOTE]" or "::: tip", that a line starts with, or 0.
size_t markdown_directive_length(Slice line);
