// Walks JSON text without building a tree. A vocabulary has up to a million values, and Jansson
// would spend most of the program's start-up allocating them. It still reads all the rest.
#pragma once

#include "base/text.h"

// After the first fault `failed` stays set, loops end and values are empty.
typedef struct {
  Slice text;
  size_t at;
  bool failed;
} Scanner;

// The next character that is not white space, or NUL at the end.
char scanner_peek(Scanner *);
void scanner_expect(Scanner *, char);

// Steps to the next element of a list or object, for `for (int i = 0; scanner_more(s, "[]", i);
// i++)`. It reads the opening bracket when `index` is 0, and the closing one when it is false.
bool scanner_more(Scanner *, const char brackets[2], size_t index);

// The result lies in the text, or in `buffer` if it has escapes. It is not checked for UTF-8.
Slice scanner_string(Scanner *, Text *buffer);
// A string and the colon after it.
Slice scanner_key(Scanner *, Text *buffer);
double scanner_number(Scanner *);
// Passes over a value without checking what is inside it, and returns its text.
Slice scanner_skip(Scanner *);
