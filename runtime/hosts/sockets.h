/* Connecting every two hosts, through a caller's key-value store. */
#pragma once

#include "base/error.h"
#include "meshc/runtime.h"

/* Gives each other rank's slot a non-blocking socket. The slots start as -1, and the caller closes
 * what is in them even on failure. */
meshc_error *sockets_connect_all(const meshc_hosts_config *config, int *sockets);
