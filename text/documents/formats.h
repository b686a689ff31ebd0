// The parsers. Each finds the file's bytes in the skeleton, as valid UTF-8 unless it is a zip.
#pragma once

#include "text/documents/skeleton.h"

bool markdown_parse(Document *);
bool html_decode(Document *);
bool html_parse(Document *);
bool srt_parse(Document *);
bool vtt_parse(Document *);
bool po_decode(Document *);
bool po_parse(Document *);
bool xliff_parse(Document *);
bool json_parse(Document *);
bool csv_parse(Document *);
bool tsv_parse(Document *);
bool paragraphs_parse(Document *);
bool whole_parse(Document *);
bool docx_parse(Document *);
bool docx_pack(const Document *, const Text *parts, Text *file, Error *);
