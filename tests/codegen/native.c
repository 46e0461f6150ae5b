/* Loads generated code from an anonymous file. */
#include "tests/codegen/native.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

meshc_error *native_try_load(const char *target_name, unit_fill_fn *fill, void *context,
                             native_library *out) {
  arena a = {0};
  target t;
  assert_null(target_find(&a, target_name, &t));
  text code = {.arena = &a};
  meshc_error *error = unit_compile(&t, fill, context, NULL, &code);
  if (!error) {
    out->file = memfd_create("native", 0);
    assert_int_equal(write(out->file, code.chars, code.length), code.length);
    out->handle = dlopen(arena_printf(&a, "/proc/self/fd/%d", out->file), RTLD_NOW);
    if (!out->handle) fail_msg("%s", dlerror());
  }
  arena_release(&a);
  return error;
}

native_library native_load(const char *target_name, unit_fill_fn *fill, void *context) {
  native_library library = {0};
  meshc_error *error = native_try_load(target_name, fill, context, &library);
  if (error) fail_msg("%s", meshc_error_message(error));
  return library;
}

void native_unload(native_library library) {
  dlclose(library.handle);
  close(library.file);
}

void native_open_function(builder *b, const char *name, LLVMTypeRef lane, array arrays[3]) {
  function_open(b, name, (LLVMTypeRef[]){b->pointer, b->pointer, b->pointer}, 3);
  for (int i = 0; i < 3; i++)
    arrays[i] = (array){LLVMGetParam(b->function, i), lane, array_lane_bytes(lane)};
}

native_fn *native_find(native_library library, const char *name) {
  return (native_fn *)dlsym(library.handle, name);
}
