// Values as text, letter for letter as Python writes them.
#pragma once

#include "text/chat/jinja/value.h"

typedef struct {
  bool ascii, sort_keys;
  const String *indent;  // NULL: one line
  String comma, colon;
} JsonStyle;

String print_value(Render *, Value);                    // str()
String print_repr(Render *, Value);                     // repr()
String print_json(Render *, Value, const JsonStyle *);  // json.dumps()
