"""A progress bar on a terminal, and a line at each checkpoint in a log file."""

import time
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn


class ChainProgress(Progress):
    """Shows one chain. The time left follows from the latest iterations, since early ones are short."""

    def __init__(self, name: str, done: int, total: int, quiet: bool) -> None:
        columns = (
            TextColumn("{task.description}"),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.fields[note]}"),
        )
        console = Console(stderr=True, quiet=quiet, soft_wrap=True)
        super().__init__(*columns, console=console, disable=not console.is_terminal, refresh_per_second=2)
        self.name, self.times = name, [time.monotonic()]
        self.add_task(name, total=total, completed=done, note="")

    def step(self, phase: str, note: str) -> None:
        self.times = [*self.times[-20:], time.monotonic()]
        task = self.tasks[0]
        left = ((task.remaining or 1) - 1) * (self.times[-1] - self.times[0]) / (len(self.times) - 1)
        note = f"{timedelta(seconds=round(left))} left, {note}"
        self.update(task.id, advance=1, description=f"{self.name} {phase}", note=note)

    def log_line(self) -> None:
        if self.disable:
            task = self.tasks[0]
            self.console.out(f"{task.description} {task.completed}/{task.total}, {task.fields['note']}")
