/* Opens an executable's machine code, which is a shared object, without it touching a disk. */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "runtime/cpu/cpu.h"

#ifdef __x86_64__
#define FEATURE(name) (!strcmp(feature, name) && __builtin_cpu_supports(name))

static bool cpu_has(const char *feature) {
  return FEATURE("avx2") || FEATURE("fma") || FEATURE("f16c") || FEATURE("avx512f") ||
         FEATURE("avx512bw") || FEATURE("avx512dq") || FEATURE("avx512vl");
}
#else
static bool cpu_has(const char *feature) { return !*feature; }
#endif

meshc_error *cpu_check_target(const Mexe__Target *target) {
  struct utsname host;
  uname(&host);
  if (strcmp(host.machine, target->architecture) != 0)
    return error_new(MESHC_UNSUPPORTED, "the executable is for %s, but this machine is %s",
                     target->architecture, host.machine);
  for (size_t i = 0; i < target->n_cpu_features; i++)
    if (!cpu_has(target->cpu_features[i]))
      return error_new(MESHC_UNSUPPORTED, "the executable needs %s, which this CPU lacks",
                       target->cpu_features[i]);
  return NULL;
}

static bool write_all(int descriptor, const char *bytes, size_t size) {
  while (size) {
    ssize_t written = write(descriptor, bytes, size);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) return false;
    bytes += written;
    size -= written;
  }
  return true;
}

/* The descriptor stays open because dlopen knows libraries by path, and would take a later one with
 * the same number for this one. The path names the process so that a debugger can open it too. */
meshc_error *cpu_library_open(cpu_library *library, mexe_blob image) {
  library->descriptor = memfd_create("meshc-kernels", MFD_CLOEXEC);
  if (library->descriptor < 0 || !write_all(library->descriptor, image.data, image.size))
    return error_new(MESHC_IO_FAILURE, "cannot put the kernels in memory: %s", strerror(errno));
  char process[16] = "", path[64];
  if (readlink("/proc/self", process, sizeof process - 1) < 0)
    return error_new(MESHC_IO_FAILURE, "loading kernels needs /proc: %s", strerror(errno));
  (void)snprintf(path, sizeof path, "/proc/%s/fd/%d", process, library->descriptor);
  library->handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library->handle) return NULL;
  return error_new(MESHC_INVALID_INPUT, "cannot load the kernels: %s", dlerror());
}

void cpu_library_close(cpu_library *library) {
  if (library->handle) dlclose(library->handle);
  if (library->descriptor >= 0) close(library->descriptor);
}
