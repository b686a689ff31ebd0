// The page at /, which is page.html.
#include "cli/serve/routes.h"

#include <nettle/base64.h>
#include <stdio.h>

__asm__(
    ".pushsection .rodata\n"
    ".globl PAGE_HTML\n"
    ".hidden PAGE_HTML\n"
    "PAGE_HTML: .incbin \"cli/serve/page.html\"\n"
    ".byte 0\n"
    ".popsection\n");
extern const char PAGE_HTML[];

void page_write_policy(char *policy, size_t size) {
  const char *script = strstr(PAGE_HTML, "<script>") + strlen("<script>");
  struct sha256_ctx state;
  uint8_t digest[SHA256_DIGEST_SIZE];
  char hash[BASE64_ENCODE_RAW_LENGTH(SHA256_DIGEST_SIZE) + 1] = "";
  sha256_init(&state);
  sha256_update(&state, (size_t)(strstr(script, "</script>") - script), (const uint8_t *)script);
  sha256_digest(&state, sizeof digest, digest);
  base64_encode_raw(hash, sizeof digest, digest);
  snprintf(policy, size,
           "default-src 'none'; script-src 'sha256-%s'; style-src 'unsafe-inline'; img-src data:; "
           "connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'",
           hash);
}

bool route_page(Exchange *x, Error *error) {
  x->content_type = "text/html; charset=utf-8";
  return text_add_string(&x->reply, PAGE_HTML, error);
}
