/* The report's account of the choice. */
#pragma once

#include "compiler/auto_shard/trials.h"

/* The trials have a plan. */
Mexe__Report__Choice *verdict_of(arena *a, const trials *t);
