// The arithmetic of a sharding: which part of a tensor each device holds.

class Tiling {
  constructor(buffer, deviceCount) {
    this.deviceCount = deviceCount;
    this.dimensions = buffer.global_dims.map((length, index) => {
      const axes = buffer.tiling[index]?.axes ?? [];
      const ways = axes.reduce((product, axis) => product * axis.size, 1);
      return { index, length, axes, ways, shardLength: Math.ceil(length / ways) };
    });
    this.shardCount = this.dimensions.reduce((product, { ways }) => product * ways, 1);
    this.copies = deviceCount / this.shardCount;
  }

  // Which shard the device has along each dimension.
  positionOf(device) {
    return this.dimensions.map(({ axes }) =>
      axes.reduce((at, { size, stride }) => at * size + (Math.floor(device / stride) % size), 0),
    );
  }

  shardAt(position) {
    return this.dimensions.reduce((shard, { ways }, i) => shard * ways + position[i], 0);
  }

  shardOf(device) {
    return this.shardAt(this.positionOf(device));
  }

  // Along each dimension, the [start, end) of the real elements that the device holds.
  rangesOf(device) {
    const position = this.positionOf(device);
    return this.dimensions.map(({ length, shardLength }, i) =>
      [position[i], position[i] + 1].map((edge) => Math.min(length, edge * shardLength)),
    );
  }

  // The share of the device's shard that is not padding.
  filledShareOf(device) {
    return this.rangesOf(device).reduce(
      (share, [start, end], i) => share * ((end - start) / this.dimensions[i].shardLength || 0),
      1,
    );
  }
}

// "data=1, model=3". Devices are numbered row-major over the mesh's axes.
function meshCoordinates(mesh, device) {
  const coordinates = [];
  for (const { name, size } of [...mesh].reverse()) {
    coordinates.unshift(`${name}=${device % size}`);
    device = Math.floor(device / size);
  }
  return coordinates.join(", ");
}
