/* A key is a symbolic link, which appears all at once, and its value is the link's target. */
#include "tests/runtime/folder_store.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"

static meshc_error *put(void *folder, const char *key, const char *value) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", (const char *)folder, key);
  return symlink(value, path) ? meshc_error_create(MESHC_IO_FAILURE, "the key is taken") : NULL;
}

static meshc_error *get(void *folder, const char *key, double timeout, char *value,
                        size_t capacity) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", (const char *)folder, key);
  for (double end = clock_seconds() + timeout; clock_seconds() < end; clock_sleep(0.005)) {
    ssize_t length = readlink(path, value, capacity - 1);
    if (length < 0) continue;
    value[length] = '\0';
    return NULL;
  }
  return meshc_error_create(MESHC_IO_FAILURE, "the key has not come");
}

static int number_in(const char *variable) {
  const char *value = getenv(variable);
  return value ? (int)strtol(value, NULL, 10) : 0;
}

meshc_error *join_test_hosts(const char *attempt, double timeout, meshc_hosts **out) {
  meshc_hosts_config config = MESHC_HOSTS_CONFIG_INIT;
  config.timeout_seconds = timeout;
  config.context = getenv("MESHC_TEST_STORE");
  if (config.context) {
    config.put = put;
    config.get = get;
    config.rank = number_in("MESHC_TEST_RANK");
    config.num_hosts = number_in("MESHC_TEST_HOSTS");
    config.key_prefix = attempt;
    config.address = "127.0.0.1";
  }
  return meshc_hosts_join(&config, out);
}
