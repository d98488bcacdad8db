"""Times `gpt-mini` on two ranks of one thread each: connected, unconnected, and under PyTorch's DDP
on Gloo. Usage: distributed.py RUSHLIGHT [ROUNDS], where RUSHLIGHT was built with `--features mpi`."""

import json
import statistics
import subprocess
import sys
import tempfile
import time

RANKS = 2
STEPS = 3


def ddp_rank(rank: int, meeting_place: str) -> None:
    import torch
    from peer import workload
    from torch import distributed, nn

    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{meeting_place}", world_size=RANKS, rank=rank)
    layers, x, y = workload("gpt-mini")
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(*layers), gradient_as_bucket_view=True
    )
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
    times = []
    for _ in range(2 + STEPS):
        started = time.perf_counter()
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x).flatten(0, 1), y).backward()
        optimizer.step()
        times.append(time.perf_counter() - started)
    print(json.dumps({"ms": 1e3 * statistics.median(times[2:])}))
    distributed.destroy_process_group()


def together(commands: list[list[str]]) -> float:
    """The mean step time of processes that run at once."""
    running = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    return statistics.mean(json.loads(process.communicate()[0])["ms"] for process in running)


def main(rushlight: str, rounds: str = "3") -> None:
    bench = [rushlight, "bench", "gpt-mini", "--device", "cpu", "--threads", "1", "--json"]
    launched = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", str(RANKS), *bench]
    times: dict[str, list[float]] = {}
    for _ in range(int(rounds)):
        with tempfile.TemporaryDirectory() as folder:
            ddp = [sys.executable, __file__, "--ddp", f"{folder}/meet"]
            for name, commands in {
                "Unconnected": [bench] * RANKS,
                "Data parallel": [launched],
                "Sharded gradients": [[*launched, "--shard", "gradients"]],
                "PyTorch's DDP": [[*ddp, str(rank)] for rank in range(RANKS)],
            }.items():
                times.setdefault(name, []).append(together(commands))
    medians = {name: statistics.median(each) for name, each in times.items()}
    print("| Two ranks | Step, ms | Share of unconnected throughput |\n|---|---|---|")
    for name, ms in medians.items():
        print(f"| {name} | {ms:.0f} | {medians['Unconnected'] / ms:.0%} |")


if __name__ == "__main__":
    if sys.argv[1] == "--ddp":
        ddp_rank(int(sys.argv[3]), sys.argv[2])
    else:
        main(*sys.argv[1:])
