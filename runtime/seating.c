/* Which of the hosts' devices takes each position of an executable's mesh. */
#include "runtime/executable.h"

meshc_error *executable_share_mesh(const Mexe__Executable *program, const meshc_hosts *hosts,
                                   int *devices_each) {
  int size = executable_count_devices(program), count = hosts_count(hosts);
  *devices_each = size / count;
  if (size % count == 0) return NULL;
  return error_new(
      MESHC_INVALID_INPUT,
      "%d processes cannot share a mesh of %d device%s equally: start a number of them "
      "that divides %d",
      count, size, size == 1 ? "" : "s", size);
}

static bool needs_other_hosts(const meshc_executable *exe, const int *chosen) {
  const meshc_client_config *config = &exe->client->config;
  for (int i = 0; chosen && i < exe->mesh_size; i++)
    if (chosen[i] / config->num_devices != hosts_rank(config->hosts)) return true;
  return !chosen;
}

static meshc_error *seat_chosen(meshc_executable *exe, const int *chosen) {
  const meshc_client_config *config = &exe->client->config;
  int total = config->num_devices * hosts_count(config->hosts);
  bool *is_taken = ARENA_ARRAY(&exe->arena, bool, total);
  int *seated = ARENA_ARRAY(&exe->arena, int, hosts_count(exe->hosts));
  for (int position = 0; position < exe->mesh_size; position++) {
    int device = chosen[position];
    if (device < 0 || device >= total || is_taken[device])
      return error_new(MESHC_INVALID_OPTION, "device %d is chosen twice, or is not among the %d",
                       device, total);
    is_taken[device] = true;
    int rank = exe->hosts ? device / config->num_devices : 0;
    if (seated[rank] == exe->num_devices)
      return error_new(MESHC_UNSUPPORTED,
                       "the devices must be all on this host, or shared equally by all hosts");
    exe->seats[position] = rank * exe->num_devices + seated[rank]++;
  }
  return NULL;
}

meshc_error *executable_place(meshc_executable *exe, const int *chosen) {
  exe->hosts = exe->client && needs_other_hosts(exe, chosen) ? exe->client->config.hosts : NULL;
  TRY(executable_share_mesh(exe->program, exe->hosts, &exe->num_devices));
  exe->seats = ARENA_ARRAY(&exe->arena, int, exe->mesh_size);
  exe->positions = ARENA_ARRAY(&exe->arena, int, exe->num_devices);
  exe->devices = ARENA_ARRAY(&exe->arena, int, exe->num_devices);
  if (chosen) TRY(seat_chosen(exe, chosen));
  for (int position = 0; position < exe->mesh_size; position++) {
    if (!chosen) exe->seats[position] = position;
    int device = executable_device_at(exe, position);
    if (device < 0) continue;
    exe->positions[device] = position;
    exe->devices[device] = chosen ? chosen[position] % exe->client->config.num_devices : device;
  }
  return NULL;
}
