// A unit of the trie is a value (top bit set) or a node: its label in the low byte, then a bit
// for "a key ends here", then an offset. A node's children lie at index ^ offset ^ label, and its
// value at index ^ offset.
#include "text/tokenizer/charsmap.h"

static const uint32_t VALUE_BIT = 1U << 31;

static bool ends_key(uint32_t unit) { return unit >> 8 & 1; }

static uint32_t offset_of(uint32_t unit) { return unit >> 10 << (unit >> 9 & 1 ? 8 : 0); }

static uint32_t value_at(const Charsmap *map, uint32_t index) {
  return word_at(map->units, index) & ~VALUE_BIT;
}

static bool nodes_are_sound(const Charsmap *map, uint32_t count) {
  for (uint32_t index = 0; index < count; index++) {
    uint32_t unit = word_at(map->units, index);
    if (index > 0 && unit & VALUE_BIT) continue;
    uint32_t children = index ^ offset_of(unit);
    if ((children | 0xFF) >= count) return false;
    if (!ends_key(unit)) continue;
    uint32_t value = value_at(map, children);
    if (value >= map->replacements.length || utf8_continues(map->replacements.bytes[value]))
      return false;
  }
  return true;
}

bool charsmap_open(Charsmap *map, Slice table, Error *error) {
  size_t size = table.length > 4 ? word_at(table.bytes, 0) : 0;
  if (size >= 4 && size < table.length - 4 && table.bytes[table.length - 1] == '\0') {
    *map = (Charsmap){table.bytes + 4, {table.bytes + 4 + size, table.length - 4 - size}};
    if (utf8_is_valid(map->replacements) && nodes_are_sound(map, (uint32_t)(size / 4))) return true;
  }
  return FAIL(error, "the character map is damaged");
}

const char *charsmap_find(const Charsmap *map, Slice text) {
  uint32_t index = offset_of(word_at(map->units, 0));
  for (size_t at = 0; at < text.length && text.bytes[at]; at++) {
    uint8_t label = (uint8_t)text.bytes[at];
    index ^= label;
    uint32_t unit = word_at(map->units, index);
    if ((unit & (VALUE_BIT | 0xFF)) != label) return NULL;
    index ^= offset_of(unit);
    if (ends_key(unit)) return map->replacements.bytes + value_at(map, index);
  }
  return NULL;
}
