#include "text/spoken_languages.h"

#include "text/language_codes.h"

#include <string.h>
#include <strings.h>

typedef struct {
  char code[4], name[16];
} Language;

static const Language LANGUAGES[] = {
    {"en", "english"},        {"zh", "chinese"},     {"de", "german"},        {"es", "spanish"},
    {"ru", "russian"},        {"ko", "korean"},      {"fr", "french"},        {"ja", "japanese"},
    {"pt", "portuguese"},     {"tr", "turkish"},     {"pl", "polish"},        {"ca", "catalan"},
    {"nl", "dutch"},          {"ar", "arabic"},      {"sv", "swedish"},       {"it", "italian"},
    {"id", "indonesian"},     {"hi", "hindi"},       {"fi", "finnish"},       {"vi", "vietnamese"},
    {"he", "hebrew"},         {"uk", "ukrainian"},   {"el", "greek"},         {"ms", "malay"},
    {"cs", "czech"},          {"ro", "romanian"},    {"da", "danish"},        {"hu", "hungarian"},
    {"ta", "tamil"},          {"no", "norwegian"},   {"th", "thai"},          {"ur", "urdu"},
    {"hr", "croatian"},       {"bg", "bulgarian"},   {"lt", "lithuanian"},    {"la", "latin"},
    {"mi", "maori"},          {"ml", "malayalam"},   {"cy", "welsh"},         {"sk", "slovak"},
    {"te", "telugu"},         {"fa", "persian"},     {"lv", "latvian"},       {"bn", "bengali"},
    {"sr", "serbian"},        {"az", "azerbaijani"}, {"sl", "slovenian"},     {"kn", "kannada"},
    {"et", "estonian"},       {"mk", "macedonian"},  {"br", "breton"},        {"eu", "basque"},
    {"is", "icelandic"},      {"hy", "armenian"},    {"ne", "nepali"},        {"mn", "mongolian"},
    {"bs", "bosnian"},        {"kk", "kazakh"},      {"sq", "albanian"},      {"sw", "swahili"},
    {"gl", "galician"},       {"mr", "marathi"},     {"pa", "punjabi"},       {"si", "sinhala"},
    {"km", "khmer"},          {"sn", "shona"},       {"yo", "yoruba"},        {"so", "somali"},
    {"af", "afrikaans"},      {"oc", "occitan"},     {"ka", "georgian"},      {"be", "belarusian"},
    {"tg", "tajik"},          {"sd", "sindhi"},      {"gu", "gujarati"},      {"am", "amharic"},
    {"yi", "yiddish"},        {"lo", "lao"},         {"uz", "uzbek"},         {"fo", "faroese"},
    {"ht", "haitian creole"}, {"ps", "pashto"},      {"tk", "turkmen"},       {"nn", "nynorsk"},
    {"mt", "maltese"},        {"sa", "sanskrit"},    {"lb", "luxembourgish"}, {"my", "myanmar"},
    {"bo", "tibetan"},        {"tl", "tagalog"},     {"mg", "malagasy"},      {"as", "assamese"},
    {"tt", "tatar"},          {"haw", "hawaiian"},   {"ln", "lingala"},       {"ha", "hausa"},
    {"ba", "bashkir"},        {"jw", "javanese"},    {"su", "sundanese"},     {"yue", "cantonese"}};

static const Language OTHER_NAMES[] = {
    {"my", "burmese"},   {"zh", "mandarin"},      {"ca", "valencian"}, {"nl", "flemish"},
    {"ht", "haitian"},   {"lb", "letzeburgesch"}, {"ps", "pushto"},    {"pa", "panjabi"},
    {"ro", "moldavian"}, {"ro", "moldovan"},      {"si", "sinhalese"}, {"es", "castilian"},
    {"tl", "filipino"},  {"tl", "fil"},           {"jw", "jv"},        {"no", "nb"},
    {"he", "iw"}};

enum { COUNT = sizeof LANGUAGES / sizeof *LANGUAGES };

static const char *find(const char *text) {
  for (int i = 0; i < COUNT; i++)
    if (!strcasecmp(text, LANGUAGES[i].code) || !strcasecmp(text, LANGUAGES[i].name))
      return LANGUAGES[i].code;
  for (size_t i = 0; i < sizeof OTHER_NAMES / sizeof *OTHER_NAMES; i++)
    if (!strcasecmp(text, OTHER_NAMES[i].name)) return OTHER_NAMES[i].code;
  return NULL;
}

const char *spoken_language_code(const char *text) {
  const char *code = find(text);
  return code ? code : find(language_code_parse(text).base);
}

const char *spoken_language_at(int index) {
  return index >= 0 && index < COUNT ? LANGUAGES[index].code : NULL;
}
