"""The group of worker processes that train one model together. Outside `process_group`, a process is alone in it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import distributed, nn

from oncoflow.parallel import Part

# Workers wait this long for each other, as while one of them exports the model.
_TIMEOUT = timedelta(hours=1)


@contextmanager
def process_group() -> Iterator[None]:
    """Join the other workers that torchrun has started. Each uses one GPU, or else its pod's CPU."""
    if torch.cuda.is_available():
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
        distributed.init_process_group("nccl", timeout=_TIMEOUT, device_id=device)
    else:
        distributed.init_process_group("gloo", timeout=_TIMEOUT)
    yield
    distributed.destroy_process_group()  # After an error it could wait for a worker that is gone.


def rank() -> int:
    """This worker's number, from 0."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def world_size() -> int:
    """The number of workers."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def own_part[T](items: Sequence[T]) -> Sequence[T]:
    """The items that this worker handles."""
    return Part(rank(), world_size()).of(items)


def barrier() -> None:
    """Wait for all workers."""
    if world_size() > 1:
        distributed.barrier()


def summed(tensor: torch.Tensor) -> torch.Tensor:
    """Replace a tensor's values with their sum over all workers, and return it."""
    if world_size() > 1:
        distributed.all_reduce(tensor)
    return tensor


def share_buffers(module: nn.Module) -> None:
    """Give every worker the first one's buffers, such as the running statistics of batch normalisation."""
    for buffer in module.buffers() if world_size() > 1 else ():
        distributed.broadcast(buffer, 0)
