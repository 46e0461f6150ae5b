/* Joins hosts as a server would, with a folder for its key-value store. */
#pragma once

#include "meshc/runtime.h"

/* Uses the folder MESHC_TEST_STORE, with MESHC_TEST_RANK and MESHC_TEST_HOSTS. Without those, the
 * hosts are the launcher's. */
meshc_error *join_test_hosts(const char *attempt, double timeout, meshc_hosts **out);
