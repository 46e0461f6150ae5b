/* The report as one web page that needs no network. Its sources are in page/. */
#pragma once

#include "base/text.h"

/* Adds the page to `out`. `json` is what report_write_json wrote; its strings may say anything. */
void report_write_html(text *out, const text *json);
