// A document as texts to translate and a skeleton to put their translations back in.
#pragma once

#include "text/prose/links.h"

enum { MAX_DOCUMENT_BYTES = 128 << 20 };  // also of what is unpacked from a zip

typedef struct Document Document;

// They must outlive the document.
typedef struct {
  const char *from, *to;       // language tags such as "de" or "pt-BR", or NULL if unknown
  const char *const *columns;  // of a table: names, or numbers from 1
  int column_count;
  bool only_reads;  // nothing will be rendered: every cell of a column is a text, even an empty one
} DocumentOptions;

typedef struct {
  const char *name;
  const char *endings[4];
  bool (*parse)(Document *);
  // For a format that is not text: makes the file of the rendered parts. Otherwise NULL.
  bool (*pack)(const Document *, const Text *parts, Text *file, Error *);
  // For a format that names its own encoding: makes the skeleton UTF-8. Otherwise NULL.
  bool (*decode)(Document *);
} DocumentFormat;

// These return NULL if there is none.
const DocumentFormat *document_format_named(const char *name);
const DocumentFormat *document_format_of(const char *path);

// Keeps no pointer into `bytes`.
Document *document_parse(const DocumentFormat *, Slice bytes, const DocumentOptions *, Error *);
void document_free(Document *);

// A text has no markup. What stands in a sentence but is not prose, such as code, appears as a
// placeholder like {x1}. Some texts are phrases: the words of a link or an emphasis, which may be
// translated again alone, only to find them in the sentence's translation.
int document_text_count(const Document *);
Slice document_text(const Document *, int index);
bool document_text_is_phrase(const Document *, int index);
// Whether markup lies between its words, so that links would help to place it.
bool document_text_has_marks(const Document *, int index);

// Markdown's links to places in other files, such as "install.md#building"; NULL past the last.
const char *document_link(const Document *, size_t index);
// For such a link to this document: if "building" names a heading, that will keep it as an anchor.
bool document_keep_anchor(Document *, const char *name, Error *);

typedef struct {
  Slice text;
  WordLinks links;  // may be empty
} Translated;

// Takes a translation for each text. Any bytes will do: they stay text. Where a translation has no
// letter or digit, the source stays. The caller frees `file`.
bool document_render(const Document *, const Translated *translations, Text *file, Error *);
