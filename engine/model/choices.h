// What a user has asked for by name: one command's flags, one record's fields, one call's settings.
// Layers of these go on top of a model's own settings.
#pragma once

#include "engine/model/settings.h"

enum { MAX_CHOICE_BYTES = 1 << 20 };  // in one list of texts

// Starts zeroed, and owns its strings.
typedef struct {
  Settings values;
  uint64_t given;  // bit N: SETTINGS[N]
} Choices;

// These three take a row of any table, and the struct that it describes, which owns its strings.
// `value` is as on a command line; a flag takes "true" or "false". Each call adds to a list of
// texts, and a NULL value leaves such a list given but empty. A failure is FAULT_USAGE.
bool setting_store(const Setting *, void *values, const char *value, Error *);
bool setting_copy(const Setting *, void *to, const void *from, Error *);
void setting_release(const Setting *, void *values);

bool choices_set(Choices *, const Setting *, const char *value, Error *);
void choices_free(Choices *);

static inline bool choices_have(const Choices *choices, const Setting *setting) {
  return choices->given >> (setting - SETTINGS) & 1;
}

bool choices_have_member(const Choices *, size_t offset);
#define CHOICES_HAVE(choices, member) choices_have_member(choices, offsetof(Settings, member))

// A model's or a preset's settings, made ready for the first layer.
Settings choices_base(const Settings *stored);
// Puts the choices, with what they imply, on top of `settings`, which then borrows their strings.
// Call settings_check after the last layer.
bool choices_apply(const Choices *, Settings *, Error *);
