/* Waiting for what can only be polled: a GPU, NCCL or another host. */
#pragma once

#include "runtime/hosts/hosts.h"

enum { DEFAULT_TIMEOUT_SECONDS = 600 };

typedef meshc_error *wait_test_fn(void *context, bool *is_over);

/* Calls `test` until it fails or sets `*is_over`, another host fails, or `timeout` seconds pass.
 * The error then names the rank at fault, if there are `hosts` and they can tell, and says that
 * `what` ("a transfer") has not finished. */
meshc_error *wait_until(meshc_hosts *hosts, double timeout, const char *what, wait_test_fn *test,
                        void *context);
