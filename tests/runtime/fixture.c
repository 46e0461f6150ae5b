/* Builds an executable message, loads it, and moves values in and out. */
#include "tests/runtime/fixture.h"

#include <stdlib.h>
#include <sys/utsname.h>

#include "base/integers.h"
#include "tests/runtime/folder_store.h"

#define NEW(type, prefix) MESSAGE_NEW(&f->arena, Mexe__##type, mexe__##prefix)
#define APPEND(message, field, item)                                                         \
  do {                                                                                       \
    if (!(message)->field)                                                                   \
      (message)->field = ARENA_ARRAY(&f->arena, __typeof__(*(message)->field), FIXTURE_MAX); \
    (message)->field[(message)->n_##field++] = item;                                         \
  } while (0)

enum { ALIGNMENT = 256 };

static meshc_hosts *hosts;

int fixture_join_hosts(void **state) {
  (void)state;
  assert_ok(join_test_hosts("suite", 60, &hosts));
  return 0;
}

int fixture_leave_hosts(void **state) {
  (void)state;
  meshc_hosts_destroy(hosts);
  return 0;
}

int fixture_num_hosts(void) { return hosts ? meshc_hosts_count(hosts) : 1; }

int fixture_set_up(void **state) {
  *state = calloc(1, sizeof(fixture));
  return !*state;
}

static void clear(fixture *f) {
  for (int i = 0; i < COUNT_OF(f->arguments); i++) {
    meshc_buffer_destroy(f->arguments[i]);
    meshc_buffer_destroy(f->results[i]);
  }
  meshc_executable_destroy(f->executable);
  meshc_client_destroy(f->client);
  arena_release(&f->arena);
  memset(f, 0, sizeof *f);
}

int fixture_tear_down(void **state) {
  clear(*state);
  free(*state);
  return 0;
}

fixture *fixture_begin(void **state, int num_devices) {
  fixture *f = *state;
  clear(f);
  f->config = (meshc_client_config)MESHC_CLIENT_CONFIG_INIT;
  f->config.hosts = hosts;
  f->program = f->container.executable = NEW(Executable, executable);
  f->program->name = "test";
  f->program->mesh = NEW(Mesh, mesh);
  Mexe__Mesh__Axis *axis = NEW(Mesh__Axis, mesh__axis);
  axis->size = num_devices;
  APPEND(f->program->mesh, axes, axis);
  struct utsname host;
  uname(&host);
  f->program->target = NEW(Target, target);
  f->program->target->architecture = arena_strdup(&f->arena, host.machine);
  f->program->target->platform =
      getenv("MESHC_TEST_GPU") ? MEXE__PLATFORM__CUDA : MEXE__PLATFORM__CPU;
  return f;
}

Mexe__AxisList *fixture_axes(fixture *f, shard_axes axes) {
  Mexe__AxisList *list = NEW(AxisList, axis_list);
  for (int i = 0; i < axes.count; i++) {
    Mexe__SubAxis *axis = NEW(SubAxis, sub_axis);
    axis->stride = axes.at[i].stride;
    axis->size = axes.at[i].size;
    APPEND(list, axes, axis);
  }
  return list;
}

Mexe__Slice *fixture_slice(fixture *f, Mexe__Slice__Base base, size_t index, size_t bytes) {
  Mexe__Slice *slice = NEW(Slice, slice);
  slice->origin = base;
  slice->index = index;
  slice->bytes = bytes;
  return slice;
}

static Mexe__Tensor *new_tensor(fixture *f, matrix_spec spec) {
  Mexe__Tensor *tensor = NEW(Tensor, tensor);
  tensor->type = spec.type;
  APPEND(tensor, dims, spec.rows);
  APPEND(tensor, dims, spec.columns);
  APPEND(tensor, sharding, fixture_axes(f, spec.split_rows));
  APPEND(tensor, sharding, fixture_axes(f, spec.split_columns));
  return tensor;
}

static size_t shard_bytes(matrix_spec spec) {
  return ceil_div(spec.rows, shard_axes_size(spec.split_rows)) *
         ceil_div(spec.columns, shard_axes_size(spec.split_columns)) * dtype_bytes(spec.type);
}

Mexe__Slice *fixture_argument(fixture *f, matrix_spec spec) {
  APPEND(f->program, arguments, new_tensor(f, spec));
  return fixture_slice(f, MEXE__SLICE__BASE__ARGUMENT, f->program->n_arguments - 1,
                       shard_bytes(spec));
}

Mexe__Slice *fixture_result(fixture *f, matrix_spec spec) {
  APPEND(f->program, results, new_tensor(f, spec));
  return fixture_slice(f, MEXE__SLICE__BASE__RESULT, f->program->n_results - 1, shard_bytes(spec));
}

Mexe__Command *fixture_command(fixture *f, Mexe__Command__KindCase kind) {
  Mexe__Command *command = NEW(Command, command);
  command->kind_case = kind;
  command->label = arena_printf(&f->arena, "command.%zu", f->program->n_commands);
  APPEND(f->program, commands, command);
  return command;
}

void fixture_copy(fixture *f, Mexe__Slice *source, Mexe__Slice *destination) {
  Mexe__Copy *copy = fixture_command(f, MEXE__COMMAND__KIND_COPY)->copy = NEW(Copy, copy);
  copy->source = source;
  copy->destination = destination;
}

fixture *fixture_begin_identity(void **state, int devices, matrix_spec spec) {
  fixture *f = fixture_begin(state, devices);
  Mexe__Slice *argument = fixture_argument(f, spec), *result = fixture_result(f, spec);
  if (argument->bytes) fixture_copy(f, argument, result);
  return f;
}

Mexe__Collective *fixture_collective(fixture *f, Mexe__Collective__Kind kind, shard_axes group,
                                     Mexe__Slice *input, Mexe__Slice *output) {
  Mexe__DeviceGroups *groups = NEW(DeviceGroups, device_groups);
  groups->along = fixture_axes(f, group);
  Mexe__Collective *collective = NEW(Collective, collective);
  collective->kind = kind;
  collective->id = collective->peers = f->program->n_groups;
  collective->type = f->program->arguments[0]->type;
  collective->input = input;
  collective->output = output;
  APPEND(f->program, groups, groups);
  fixture_command(f, MEXE__COMMAND__KIND_COLLECTIVE)->collective = collective;
  Mexe__Wait *wait = fixture_command(f, MEXE__COMMAND__KIND_WAIT)->wait = NEW(Wait, wait);
  wait->collective = collective->id;
  return collective;
}

static Mexe__Command **take_last(fixture *f, size_t count) {
  f->program->n_commands -= count;
  return ARENA_COPY(&f->arena, Mexe__Command *, f->program->commands + f->program->n_commands,
                    count);
}

Mexe__Loop *fixture_loop(fixture *f, size_t count, uint64_t trips) {
  Mexe__Loop *loop = NEW(Loop, loop);
  loop->body = take_last(f, count);
  loop->n_body = count;
  loop->counted = true;
  loop->trip_count = trips;
  return fixture_command(f, MEXE__COMMAND__KIND_LOOP)->loop = loop;
}

void fixture_branch(fixture *f, Mexe__Slice *index) {
  Mexe__Branch *branch = NEW(Branch, branch);
  branch->index = index;
  branch->n_cases = 2;
  branch->cases = ARENA_ARRAY(&f->arena, Mexe__Branch__Case *, 2);
  for (int i = 1; i >= 0; i--) {
    branch->cases[i] = NEW(Branch__Case, branch__case);
    branch->cases[i]->commands = take_last(f, 1);
    branch->cases[i]->n_commands = 1;
  }
  fixture_command(f, MEXE__COMMAND__KIND_BRANCH)->branch = branch;
}

Mexe__Slice *fixture_on_host(fixture *f, Mexe__Slice *tensor) {
  bool is_argument = tensor->origin == MEXE__SLICE__BASE__ARGUMENT;
  (is_argument ? f->program->arguments : f->program->results)[tensor->index]->is_on_host = true;
  return tensor;
}

Mexe__Slice *fixture_temporary(fixture *f, meshc_memory memory, size_t bytes) {
  bool is_on_host = memory == MESHC_MEMORY_PINNED_HOST;
  uint64_t *size = is_on_host ? &f->program->host_arena_bytes : &f->program->arena_bytes;
  Mexe__Slice *slice = fixture_slice(
      f, is_on_host ? MEXE__SLICE__BASE__HOST_ARENA : MEXE__SLICE__BASE__ARENA, 0, bytes);
  slice->offset = *size;
  *size += round_up((int64_t)bytes, ALIGNMENT);
  return slice;
}

Mexe__Transfer *fixture_fetch(fixture *f, Mexe__Slice *host, Mexe__Slice *device) {
  Mexe__Transfer *transfer = NEW(Transfer, transfer);
  transfer->host = ARENA_COPY(&f->arena, Mexe__Slice, host, 1);
  transfer->host->bytes = device->bytes;
  transfer->device = device;
  transfer->id = f->num_transfers++;
  return fixture_command(f, MEXE__COMMAND__KIND_TRANSFER)->transfer = transfer;
}

Mexe__Transfer *fixture_store(fixture *f, Mexe__Slice *device, Mexe__Slice *host) {
  Mexe__Transfer *transfer = fixture_fetch(f, host, device);
  transfer->is_to_host = true;
  return transfer;
}

Mexe__Transfer *fixture_stride(fixture *f, Mexe__Transfer *transfer, int64_t stride) {
  APPEND(transfer, host_strides, stride);
  return transfer;
}

Mexe__Transfer *fixture_await(fixture *f, Mexe__Transfer *transfer) {
  Mexe__TransferWait *wait = NEW(TransferWait, transfer_wait);
  wait->transfer = transfer->id;
  fixture_command(f, MEXE__COMMAND__KIND_TRANSFER_WAIT)->transfer_wait = wait;
  return transfer;
}

meshc_error *fixture_load(fixture *f) {
  text image = {.arena = &f->arena};
  mexe_write(&f->container, &image);
  f->config.platform = (meshc_platform)f->program->target->platform;
  if (!f->chosen) TRY(meshc_client_config_match(&f->config, image.chars, image.length));
  meshc_error *error = f->client ? NULL : meshc_client_create(&f->config, &f->client);
  if (error && (strstr(meshc_error_message(error), "GPUs are needed") ||
                (f->config.gpus && meshc_count_gpus() < f->config.num_devices))) {
    meshc_error_free(error);
    skip();
  }
  meshc_executable_destroy(f->executable);
  f->executable = NULL;
  TRY(error);
  if (f->chosen)
    return meshc_executable_load_on(
        f->client, image.chars, image.length, f->chosen,
        f->num_chosen ? f->num_chosen : (int)f->program->mesh->axes[0]->size, &f->executable);
  return meshc_executable_load(f->client, image.chars, image.length, &f->executable);
}

meshc_error *fixture_run(fixture *f) {
  return meshc_executable_run(f->executable, f->arguments, f->results);
}

static int64_t count_elements(const meshc_tensor *tensor) {
  return shard_count_elements(meshc_tensor_dims(tensor), meshc_tensor_rank(tensor));
}

static ptrdiff_t first_slot(const fixture *f, int tensor) {
  return (ptrdiff_t)tensor * meshc_executable_num_devices(f->executable);
}

void fixture_write(fixture *f, int argument, double (*value)(int64_t index)) {
  const meshc_tensor *tensor = meshc_executable_argument(f->executable, argument);
  dtype type = dtype_from_name(meshc_tensor_type(tensor));
  int64_t count = count_elements(tensor);
  void *elements = arena_alloc(&f->arena, count, dtype_bytes(type));
  for (int64_t i = 0; i < count; i++)
    scalar_store(
        type, elements, i,
        dtype_is(type, DTYPE_FLOAT) ? (scalar){.f = value(i)} : (scalar){.i = (int64_t)value(i)});
  assert_ok(meshc_tensor_write(tensor, elements, count * dtype_bytes(type),
                               f->arguments + first_slot(f, argument)));
}

const double *fixture_read(fixture *f, int result) {
  const meshc_tensor *tensor = meshc_executable_result(f->executable, result);
  dtype type = dtype_from_name(meshc_tensor_type(tensor));
  int64_t count = count_elements(tensor);
  void *elements = arena_alloc(&f->arena, count, dtype_bytes(type));
  double *values = ARENA_ARRAY(&f->arena, double, count);
  assert_ok(meshc_tensor_read(tensor, f->results + first_slot(f, result), elements,
                              count * dtype_bytes(type)));
  for (int64_t i = 0; i < count; i++) {
    scalar element = scalar_load(type, elements, i);
    values[i] = dtype_is(type, DTYPE_FLOAT) ? element.f : (double)element.i;
  }
  return values;
}

void assert_ok(meshc_error *error) {
  if (error) fail_msg("%s", meshc_error_message(error));
}

void assert_error(meshc_error *error, meshc_code code, const char *part_of_message) {
  assert_non_null(error);
  if (meshc_error_code(error) != code || !strstr(meshc_error_message(error), part_of_message))
    fail_msg("code %d: %s", meshc_error_code(error), meshc_error_message(error));
  meshc_error_free(error);
}
