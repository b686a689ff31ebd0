// What counts as a doubtful translation, and what must not.
#include "text/prose/checks.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define check(source, translation, doubts) \
  assert_int_equal(checks_judge(slice_of(source), slice_of(translation), true, 0.45), doubts)

static void numbers(void **state) {
  (void)state;
  check("It is 1,250,000.75 now.", "Es sind 1.225.75 jetzt.", DOUBT_DIGITS);
  check("It is 100 now.", "Es sind 1000 jetzt.", DOUBT_DIGITS);
  check("We have 7 cars.", "Wir haben 8 Autos.", DOUBT_DIGITS);
  check("Built in 2014 here.", "Hier wurde es gebaut.", DOUBT_DIGITS);
  check("It is 1,250,000.75 now.", "Es sind 1 250 000,75 jetzt.", 0);
  check("We have 7 cars.", "Wir haben sieben Autos.", 0);
  check("At 3 pm on 2014-03-05.", "Um 15 Uhr am 5.3.2014.", 0);
  check("In the 1990s.", "In den 90er Jahren.", 0);
  check("It is 50,000 yen.", "5万円です。", 0);
}

static void copies(void **state) {
  (void)state;
  check("DO NOT OPEN THIS DOOR", "DO NOT OPEN THIS DOOR", DOUBT_COPY);
  check("Please close the door now.", "Please close the door now.", DOUBT_COPY);
  check("DO NOT OPEN THIS DOOR", "DIESE TÜR NICHT ÖFFNEN", 0);
  check("New York Times Company", "New York Times Company", 0);
  check("See https://a.example/b and `make all`", "Siehe https://a.example/b und `make all`", 0);
}

static void lengths(void **state) {
  (void)state;
  check("Go on.", "Weiter und so und so und so und so und so und so", DOUBT_LOOP);
  check("no no no no no no no no no no",
        "nein nein nein nein nein nein nein nein nein nein nein nein", 0);
  check("Thank you for your order, which will ship on Monday morning.", "Vielen Dank.",
        DOUBT_SHORT);
  check("Thank you for your order, which will ship on Monday morning.",
        "感谢您的订单，周一早上发货。", 0);
  check("Yes", "", DOUBT_SHORT);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(numbers), cmocka_unit_test(copies),
                                     cmocka_unit_test(lengths)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
