#include "text/documents/plurals.h"

#include "text/documents/characters.h"

static const char *const RULES[][2] = {
    {"id ja km ko lo ms my th vi zh ", "nplurals=1; plural=0;"},
    {"af az bg ca da de el en eo es et eu fi fo gl he hu it ka kk ml mr nb ne nl nn no pt sq sv sw "
     "ta te tr ur ",
     "nplurals=2; plural=(n != 1);"},
    {"am bn fa fr gu hi hy kn oc pt-BR ", "nplurals=2; plural=(n > 1);"},
    {"is mk ", "nplurals=2; plural=(n%10 != 1 || n%100 == 11);"},
    {"be bs hr ru sr uk ",
     "nplurals=3; plural=(n%10 == 1 && n%100 != 11 ? 0 : n%10 >= 2 && n%10 <= 4 && (n%100 < 12 || "
     "n%100 > 14) ? 1 : 2);"},
    {"pl ",
     "nplurals=3; plural=(n == 1 ? 0 : n%10 >= 2 && n%10 <= 4 && (n%100 < 12 || n%100 > 14) ? 1 : "
     "2);"},
    {"cs sk ", "nplurals=3; plural=(n == 1 ? 0 : n >= 2 && n <= 4 ? 1 : 2);"},
    {"ro ", "nplurals=3; plural=(n == 1 ? 0 : n == 0 || (n%100 > 0 && n%100 < 20) ? 1 : 2);"},
    {"lt ",
     "nplurals=3; plural=(n%10 == 1 && n%100 != 11 ? 0 : n%10 >= 2 && (n%100 < 10 || n%100 >= 20) "
     "? 1 : 2);"},
    {"lv ", "nplurals=3; plural=(n%10 == 1 && n%100 != 11 ? 0 : n != 0 ? 1 : 2);"},
    {"sl ",
     "nplurals=4; plural=(n%100 == 1 ? 0 : n%100 == 2 ? 1 : n%100 == 3 || n%100 == 4 ? 2 : 3);"},
    {"ar ",
     "nplurals=6; plural=(n == 0 ? 0 : n == 1 ? 1 : n == 2 ? 2 : n%100 >= 3 && n%100 <= 10 ? 3 : "
     "n%100 >= 11 ? 4 : 5);"},
};

static const char *rule_of(Slice tag) {
  for (size_t i = 0; i < sizeof RULES / sizeof *RULES; i++)
    if (is_listed(tag, RULES[i][0])) return RULES[i][1];
  return NULL;
}

const char *plural_forms(const char *language) {
  const char *rule = rule_of(slice_of(language));
  return rule ? rule : rule_of((Slice){language, strcspn(language, "-")});
}
