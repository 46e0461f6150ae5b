/* How meshc's libraries report failure. They never abort, exit or print: a function that can
 * fail returns a meshc_error, or NULL on success. */
#ifndef MESHC_ERROR_H
#define MESHC_ERROR_H

#ifdef __cplusplus
extern "C" {
#endif

#define MESHC_API __attribute__((visibility("default")))

/* Later releases may add codes; treat one that you do not know as MESHC_INTERNAL. */
typedef enum meshc_code {
  MESHC_INVALID_INPUT = 1,  /* A module, tensor or executable is malformed or does not match. */
  MESHC_INVALID_OPTION = 2, /* An option or an argument of the call is wrong. */
  MESHC_DOES_NOT_FIT = 3,   /* The plan is over its memory limit. */
  MESHC_UNSUPPORTED = 4,    /* The input is valid, but meshc cannot handle it. */
  MESHC_IO_FAILURE = 5,     /* A file could not be read or written. */
  MESHC_OUT_OF_MEMORY = 6,  /* Host or device memory could not be had. */
  MESHC_DEVICE_FAILURE = 7, /* A device, its libraries or another host is missing, or failed. */
  MESHC_INTERNAL = 8,       /* A fault in meshc itself. */
  MESHC_NOT_READY = 9,      /* A wait for a launch ran out, but the launch goes on. */
} meshc_code;

typedef struct meshc_error meshc_error;

/* For a callback to return. `message` is copied. Never NULL. */
MESHC_API meshc_error *meshc_error_create(meshc_code code, const char *message);

MESHC_API meshc_code meshc_error_code(const meshc_error *error);

/* The place and the cause, then any context on lines of its own. Valid until `error` is freed. */
MESHC_API const char *meshc_error_message(const meshc_error *error);

/* Accepts NULL. */
MESHC_API void meshc_error_free(meshc_error *error);

#ifdef __cplusplus
}
#endif
#endif
