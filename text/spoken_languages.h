// The languages of Whisper, by the codes in its tokens.
#pragma once

// The code for an English name ("German"), for one of those codes, or for a standard one ("deu",
// "de-AT"). NULL if it is none of these languages.
const char *spoken_language_code(const char *text);

// In the order of their tokens; NULL past the last.
const char *spoken_language_at(int index);
