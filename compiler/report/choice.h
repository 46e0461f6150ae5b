/* The text report's section on automatic sharding. */
#pragma once

#include "base/text.h"
#include "proto/report.pb-c.h"

/* Writes nothing if nothing was left to it. */
void report_write_choice(text *out, const Mexe__Report *report);
