"""The jobs that replicas_test.py starts. Each process checks itself against eager PyTorch."""

import copy
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist
import torch_xla
import torch_xla.backends
import torch_xla.core.xla_model as xm
import torch_xla.distributed.spmd as xs
import torch_xla.distributed.xla_backend
import torch_xla.runtime as xr
from torch import nn
from torch_xla.distributed.fsdp import XlaFullyShardedDataParallel
from torch_xla.distributed.parallel_loader import MpDeviceLoader
from torch_xla.distributed.zero_redundancy_optimizer import ZeroRedundancyOptimizer

STEPS, ROWS = 5, 8


def same(got, wanted):
    torch.testing.assert_close(got.detach().cpu(), wanted.detach(), rtol=1e-4, atol=1e-5)


def new_model(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(6, 3000), nn.Tanh(), nn.Linear(3000, 3))


def batches():
    return torch.randn(STEPS, ROWS, 6, generator=torch.Generator().manual_seed(1))


def train(model, optimizer, data, step=None, log=lambda index, loss: None):
    for index, batch in enumerate(data):
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        (step or optimizer.step)()
        kept = log(index, loss.detach())
        del loss
        if batch.device.type == "xla":
            torch_xla.sync()
        del kept


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)


def check_trained(model):
    reference = new_model()
    train(reference, sgd(reference), batches())
    same(model(batches()[0].to(torch_xla.device())), reference(batches()[0]))


def own_batches():
    rows = batches().chunk(xr.world_size(), 1)[xr.global_ordinal()]
    return MpDeviceLoader(list(rows), torch_xla.device())


def check_collectives():
    rank, count, device = xr.global_ordinal(), xr.world_size(), torch_xla.device()
    every = torch.arange(count * count * 4.0).view(count, count, 4)
    x = every[rank].to(device)
    for pins in True, False:
        same(xm.all_reduce("sum", x, scale=0.5, pin_layout=pins), every.sum(0) / 2)
        same(xm.all_gather(x, 1, pin_layout=pins), torch.cat(list(every), 1))
        same(xm.reduce_scatter("sum", x, 1.0, 0, count, pin_layout=pins), every.sum(0)[[rank]])
        same(xm.all_to_all(x, 0, 0, count, pin_layout=pins), every[:, rank])
    same(xm.all_reduce("max", x.long()), every[-1].long())
    same(xm.all_reduce("or", x > every[-1, 0, 0].item()), every[-1] > every[-1, 0, 0])
    mixed = [x.clone(), x.int(), x[0].bfloat16()]
    xm.all_reduce("min", mixed)
    for got, wanted in zip(mixed, [every[0], every[0].int(), every[0, 0].bfloat16()], strict=True):
        same(got, wanted)
    ring = [[source, (source + 1) % count] for source in range(count)]
    same(xm.collective_permute(x, ring), every[rank - 1])
    for groups in [[[0, 1], [2, 3]], [[0, 2], [1, 3]], [[0, 3], [1, 2]]] if count == 4 else []:
        group = next(group for group in groups if rank in group)
        same(xm.all_reduce("sum", x, groups=groups), every[group].sum(0))
        same(xm.all_gather(x, groups=groups, pin_layout=False), every[group].flatten(0, 1))
    payloads = [b"x" * (1 + peer) for peer in range(count)]
    assert xm.rendezvous("here", payloads[rank]) == payloads
    assert xm.mesh_reduce("ranks", rank, sum) == sum(range(count))


def check_distributed():
    rank, count, device = dist.get_rank(), dist.get_world_size(), torch_xla.device()
    every = torch.arange(count * count * 1.0).view(count, count)
    x, gathered, part = every[rank].to(device), every.flatten().to(device), every[0, :1].to(device)
    dist.all_gather_into_tensor(gathered, x)
    same(gathered, every.flatten())
    dist.reduce_scatter_tensor(part, x)
    same(part, every.sum(0)[[rank]])
    dist.broadcast(x, 1)
    dist.all_reduce(x)
    dist.barrier()
    same(x, every[1] * count)


def check_data_parallel():
    """Rank 0 has a result more on some steps, so the ranks' graphs differ and change apart."""
    rank = xr.global_ordinal()
    model = new_model(seed=rank).to(torch_xla.device())
    xm.broadcast_master_param(model)
    optimizer = sgd(model)

    def log(index, loss):
        return loss.exp() + model[0].weight.grad.norm() if rank == 0 and index % 2 else None

    train(model, optimizer, own_batches(), lambda: xm.optimizer_step(optimizer), log)
    check_trained(model)


def check_unused_results():
    """Of two like arrays, each rank wants another."""
    rank, count = xr.global_ordinal(), xr.world_size()
    pair = [torch.full((1 << 15,), value).to(torch_xla.device()) for value in (1.0, 2.0)]
    xm.all_reduce("sum", pair)
    wanted = pair[rank % 2].mean()
    del pair
    same(wanted, torch.tensor((1.0 + rank % 2) * count))


def check_wrappers():
    device = torch_xla.device()
    model = nn.parallel.DistributedDataParallel(new_model().to(device))
    train(model, sgd(model), own_batches())
    check_trained(model)

    model = new_model().to(device)
    model[0] = XlaFullyShardedDataParallel(model[0])
    model = XlaFullyShardedDataParallel(model)
    train(model, sgd(model), own_batches())
    check_trained(model)

    model = new_model().to(device)
    zero = ZeroRedundancyOptimizer(
        model.parameters(), torch.optim.SGD, lr=1e-3, momentum=0.9, grad_clipping=False
    )
    train(model, zero, own_batches())
    check_trained(model)


def check_alone():
    """A graph without collectives needs no other rank."""
    for _ in range(xr.global_ordinal()):
        same(torch.ones(3, device="xla").cumsum(0), torch.arange(1.0, 4))


def launched(_):
    dist.init_process_group("xla", init_method="xla://")
    assert (xr.world_size(), xr.addressable_device_count(), xr.host_index()) == (4, 1, 0)
    check_alone()
    check_collectives()
    check_distributed()
    check_unused_results()
    check_data_parallel()
    check_wrappers()
    print("all is well", flush=True)


def on_gpus(_):
    torch_xla.backends.set_mat_mul_precision("highest")
    check_alone()
    check_unused_results()
    check_data_parallel()
    print("all is well", flush=True)


def under_torchrun(_):
    dist.init_process_group("xla", init_method="xla://")
    check_data_parallel()
    check_alone()  # Rank 1 goes on after rank 0 has finished.
    print("all is well", flush=True)


def mismatched(rank):
    xm.all_reduce("sum", torch.ones(4 + rank, device="xla")).cpu()


def raising(rank):
    if rank == 1:
        raise KeyError("no such batch")
    xm.all_reduce("sum", torch.ones(4, device="xla")).cpu()


def failures():
    for job, cause in [
        (mismatched, "ranks 0 and 1 have different collectives"),
        (raising, "rank 1 has failed: KeyError: 'no such batch'"),
    ]:
        with unittest.TestCase().assertRaisesRegex(RuntimeError, cause):
            torch_xla.launch(job, start_method="fork")
    print("all is well", flush=True)


def spmd():
    xr.use_spmd()
    assert (xr.global_runtime_device_count(), xr.addressable_runtime_device_count()) == (4, 2)
    mesh = xs.Mesh(list(range(4)), (2, 2), ("data", "model"))
    model = new_model().to("xla")
    xs.mark_sharding(model[0].weight, mesh, ("model", None))
    data = [xs.mark_sharding(b.to("xla"), mesh, ("data", None)).global_tensor for b in batches()]
    train(model, sgd(model), data)
    check_trained(model)
    print("all is well", flush=True)


def one_process():
    model, x = new_model(), batches()[0]
    wanted = model(x)

    def run_on(index):
        device = torch.device("xla", index)
        got = copy.deepcopy(model).to(device)(x.to(device))
        assert got.device == device
        same(got, wanted)

    for index in 2, 0, 3, 1:
        run_on(index)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(run_on, [0, 1, 2, 3] * 4))
    same((x.to("xla:1") + 1).to("xla:3") * 2, (x + 1) * 2)

    on_device = copy.deepcopy(model).to("xla")
    same(torch.compile(on_device, backend="openxla")(x.to("xla")), wanted)
    with torch_xla.experimental.eager_mode_context(True):
        same(on_device(x.to("xla")), wanted)

    with torch.inference_mode():
        mask = x > 0
        same(x.to("xla").masked_scatter(mask.to("xla"), -x.to("xla")), x.masked_scatter(mask, -x))

    torch_xla.manual_seed(1)
    orders = [torch.randperm(50, device="xla").tolist() for _ in range(2)]
    torch_xla.manual_seed(1)
    assert orders[1] != orders[0] == torch.randperm(50, device="xla").tolist()
    assert sorted(orders[0]) == list(range(50))

    try:
        xm.collective_permute(x.to("xla"), [[0, 1], [1, 0]]).cpu()
    except (ValueError, RuntimeError) as error:
        assert "need a process for each device" in str(error), error
        print("all is well", flush=True)


if __name__ == "__main__":
    job = globals()[sys.argv[1]]
    if job in (one_process, spmd, failures):
        job()
    else:
        # Forking saves each process from importing PyTorch again.
        torch_xla.launch(job, start_method="spawn" if job is on_gpus else "fork")
