"""Starting the ranks of a job with Lightning Fabric, or joining those that torchrun or srun has started."""

import atexit
import logging
import multiprocessing
import os
import re
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from types import ModuleType
from typing import Any

import torch
from lightning.fabric import Fabric, connector
from lightning.fabric.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment
from lightning.fabric.strategies import DDPStrategy
from lightning.fabric.utilities.rank_zero import rank_zero_only
from torch import distributed
from torch.multiprocessing import ProcessExitedException

from torchborg.errors import InputError
from torchborg.runs.signals import StoppedError, StopRequest
from torchborg.runs.team import ALONE, LostRankError, Team

LONGEST_WAIT = timedelta(days=30)  # for another chain to finish; a dead rank closes its sockets at once


@dataclass(frozen=True)
class Rank:
    """One process of a job.

    Attributes:
        everyone: All the job's ranks.
        team: Those that share this one's chains.
    """

    device: torch.device
    everyone: Team = ALONE
    team: Team = ALONE

    @property
    def teams(self) -> int:
        return self.everyone.size // self.team.size

    def own(self, chains: int) -> range:
        """The chains that this rank's team runs, in turn."""
        return range(self.everyone.index // self.team.size, chains, self.teams)


def launched_ranks() -> int:
    """The ranks that torchrun or srun has started, of which this is one; 0 if it is the job's only process."""
    if TorchElasticEnvironment.detect():
        return int(os.environ["WORLD_SIZE"])
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 0))  # unlike SLURM_NTASKS, it is set only inside srun
    return tasks * (tasks > 1 and not os.isatty(0))  # a shell from `srun --pty` is on its own


def is_first_rank() -> bool:
    return not distributed.is_initialized() or distributed.get_rank() == 0


def join(devices: list[torch.device], ranks_per_chain: int) -> Rank:
    """Connect to the other ranks that a launcher has started, if there are any."""
    if launched_ranks() <= 1:
        kind, index = devices[0].type, devices[0].index
        fabric = Fabric(accelerator=kind, devices=1 if index is None else [index], plugins=LightningEnvironment())
        fabric.launch()
        return Rank(fabric.device)
    environment: Any
    if TorchElasticEnvironment.detect():
        environment, local = TorchElasticEnvironment(), int(os.environ["LOCAL_WORLD_SIZE"])
    else:
        local = max(map(int, re.findall(r"(?<![x\d])\d+", os.environ["SLURM_STEP_TASKS_PER_NODE"])))  # as in 4(x2),3
        os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(local))  # Lightning wants it, and `srun -n` leaves it out
        environment = SLURMEnvironment()
    fabric = _fabric(devices, local, environment, "popen")
    fabric.strategy.setup_environment()
    return _rank(fabric, ranks_per_chain)


def spawn(work: Callable[[Rank], None], devices: list[torch.device], ranks: int, ranks_per_chain: int) -> None:
    """Do the work in new processes on this machine, which share its threads. It is pickled."""
    failures, others = multiprocessing.get_context("spawn").SimpleQueue(), set(multiprocessing.active_children())

    def pass_on(number: int) -> None:
        for process in set(multiprocessing.active_children()) - others:
            os.kill(process.pid, number)  # type: ignore[arg-type]

    logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)  # it announces each rank's end
    with _surroundings_of(ranks), StopRequest(pass_on) as stop:
        try:
            spawned = partial(_spawned, work, ranks_per_chain, failures)
            _fabric(devices, ranks, LightningEnvironment(), "spawn").launch(spawned)
        except ProcessExitedException as error:
            raise StoppedError(stop.signal) if stop.signal else _cause(error, failures) from None
        finally:
            for process in set(multiprocessing.active_children()) - others:  # after Ctrl-C
                process.kill()
                process.join()


@contextmanager
def _surroundings_of(ranks: int) -> Iterator[None]:
    """What new ranks inherit.

    With an empty main module they do not run the user's script again, and Fabric need not refuse a notebook.
    """
    environment, main, interactive = dict(os.environ), sys.modules["__main__"], connector._IS_INTERACTIVE
    threads = torch.get_num_threads() // (1 if "OMP_NUM_THREADS" in os.environ else ranks)
    for name in ("MASTER_ADDR", "MASTER_PORT", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK"):
        os.environ.pop(name, None)
    os.environ.update(OMP_NUM_THREADS=str(max(1, threads)), GLOO_SOCKET_IFNAME=socket.if_indextoname(1))  # loopback
    sys.modules["__main__"], connector._IS_INTERACTIVE = ModuleType("__main__"), False
    try:
        yield
    finally:
        sys.modules["__main__"], connector._IS_INTERACTIVE = main, interactive
        os.environ.clear()
        os.environ.update(environment)


def _cause(first_exit: ProcessExitedException, failures: Any) -> BaseException:
    """The failure that began it all, rather than those of the ranks that lost their peer."""
    found = [] if first_exit.signal_name else [failures.get() for _ in iter(failures.empty, True)]
    if found:
        return min(found, key=lambda failure: isinstance(failure, LostRankError | StoppedError))
    ending = f"was killed by {first_exit.signal_name}" if first_exit.signal_name else "has exited"
    advice = " If memory ran out, lower concurrent_chains." * (first_exit.signal_name == "SIGKILL")
    return LostRankError(f"Rank {first_exit.error_index} {ending}. The same command resumes the run.{advice}")


def _spawned(work: Callable[[Rank], None], ranks_per_chain: int, failures: Any, fabric: Fabric) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # it comes when the parent dies, and may have been ignored
    try:
        if multiprocessing.parent_process().is_alive():  # type: ignore[union-attr]
            work(_rank(fabric, ranks_per_chain))
            atexit.register(os._exit, 0)  # a Gloo thread that wants the GIL while Python shuts down aborts the process
            return
    except (InputError, OSError, StoppedError, KeyboardInterrupt) as error:
        failures.put(error)
    sys.exit(1)


def _fabric(devices: list[torch.device], local_ranks: int, environment: Any, start_method: Any) -> Fabric:
    own_gpus = devices[0].type == "cuda" and local_ranks <= len(devices)  # NCCL refuses two ranks on one
    strategy = DDPStrategy(
        parallel_devices=[devices[rank % len(devices)] for rank in range(local_ranks)],
        cluster_environment=environment,
        process_group_backend="cpu:gloo,cuda:nccl" if own_gpus else "gloo",
        start_method=start_method,
    )
    return Fabric(accelerator=devices[0].type, strategy=strategy, devices=1)


def _rank(fabric: Fabric, ranks_per_chain: int) -> Rank:
    index, size = distributed.get_rank(), distributed.get_world_size()
    if distributed.get_backend() == "gloo":  # Fabric binds it to the GPU, and torch would then split it as NCCL
        distributed.group.WORLD.bound_device_id = None  # type: ignore[union-attr]
    everyone = Team(index, size, distributed.new_group(timeout=LONGEST_WAIT, backend="gloo"))
    team = ALONE
    if ranks_per_chain > 1:
        team = Team(index % ranks_per_chain, ranks_per_chain, distributed.new_subgroups(ranks_per_chain)[0])
    # Lightning's loggers write on rank zero alone, and each chain has its own.
    rank_zero_only.rank = team.index  # type: ignore[attr-defined]
    return Rank(fabric.device, everyone, team)
