/* A quick guess at what planning would make of a settled sketch. It only decides which shardings
 * are worth planning. */
#pragma once

#include "compiler/auto_shard/sketch.h"
#include "target/target.h"

typedef struct {
  double seconds; /* With memory to spare. */
  /* Bytes on each device. */
  double resident;
  double working;     /* Gathered weights and their gradients, while in use. */
  double held;        /* Temporaries that fitting cannot shrink. */
  double activations; /* Those that it can. */
  double reserve;
} forecast;

typedef struct {
  sketch *sketch;
  const target *target;
  map known_reshards;
} forecaster;

forecast forecast_make(forecaster *f);

/* The least that fitting should reach, without host memory. */
double forecast_least_bytes(const forecast *f);

/* With the moves that bring the peak down to `limit`, or as far as it goes. */
double forecast_seconds_within(const forecast *f, const target *t, double limit, double host_limit);
