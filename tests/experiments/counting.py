"""A tiny experiment that logs the rank of each cell, and is killed at the cell KILL_AT."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from torchvis.experiments import Experiment


@dataclass
class Squares(Experiment):
    count: int = 6

    def cells(self):
        return [{"n": n} for n in range(self.count)]

    def compute(self, n):
        if os.environ.get("KILL_AT") == str(n):
            os.kill(os.getpid(), signal.SIGKILL)
        with Path("computed.log").open("a") as log:
            print(n, os.environ.get("RANK", 0), file=log)
        return {"square": n * n}

    def report(self, results, report):
        report.table("squares", pd.DataFrame(results))
