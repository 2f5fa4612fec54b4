"""Workload W from Kafka to durable state, with one worker and with two.

python -m benchmarks.workers
"""

import shlex
import tempfile
import time
from pathlib import Path

from benchmarks.throughput import CHURNWATCH, execute, loaded_broker
from benchmarks.workload import workload


def main() -> None:
    plays = workload()
    for count in (1, 2):
        with tempfile.TemporaryDirectory() as folder, loaded_broker(plays, Path(folder)) as address:
            run = [*CHURNWATCH, "run", "--broker", address, "--models", "none", "--until-caught-up"]
            workers = (shlex.join([*run, "--data-dir", f"{folder}/{number}"]) for number in range(count))
            started = time.monotonic()
            cpu_s, output = execute("sh", "-c", " & ".join([*workers, "wait"]))
            print(
                f"{count}: {time.monotonic() - started:.1f} s, {cpu_s:.1f} CPU s; {output.splitlines()[-1]}"
            )


if __name__ == "__main__":
    main()
