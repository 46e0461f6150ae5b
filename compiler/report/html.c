/* Puts the JSON report into the page that page/assemble.cmake made. */
#include "compiler/report/html.h"

#include <string.h>

#include "base/ensure.h"

__asm__(
    ".pushsection .rodata\n"
    "report_page:\n"
    ".incbin \"" REPORT_PAGE_PATH
    "\"\n"
    ".byte 0\n"
    ".popsection");
extern const char report_page[] __attribute__((visibility("hidden")));

/* Only a '<' can end a script element or change how it is parsed. JSON has one only in a string,
 * where its escape means the same, and has a newline only outside, where it means nothing. */
static void add_script_data(text *out, const char *json) {
  while (*json) {
    size_t plain = strcspn(json, "<\n");
    text_add_bytes(out, json, plain);
    json += plain;
    if (*json == '<') {
      text_add(out, "\\u003c");
      json++;
    } else {
      json += strspn(json, "\n ");
    }
  }
}

void report_write_html(text *out, const text *json) {
  static const char marker[] = "{{report}}";
  const char *slot = strstr(report_page, marker);
  ENSURE(slot && json->chars);
  text_add_bytes(out, report_page, slot - report_page);
  add_script_data(out, json->chars);
  text_add(out, slot + strlen(marker));
}
