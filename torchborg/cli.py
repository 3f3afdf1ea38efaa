"""The command line: `torchborg COMMAND name=value …`."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from torchborg.errors import InputError, require
from torchborg.settings import BenchSettings, Settings

USAGE = """\
usage: torchborg COMMAND [name=value ...]

Sample the initial conditions of the Universe from a galaxy redshift survey.

commands:
  sample   run the chains, or resume them
  check    read and grid the survey, and say what was found; plot=FILE.png draws it
  fetch    download the files that an experiment needs into data_dir
  mock     draw a survey from the model, and write its files into run_dir
  report   write run_dir/report/index.html and summary.json
  export   write FITS cubes, HEALPix maps, and samples for BORG's scripts and monofonIC
  bench    time each layer and a sampler step

examples:
  torchborg sample experiment=demo run_dir=runs/demo
  torchborg report run_dir=runs/demo
  torchborg fetch experiment=cmass_south data_dir=DIR
  torchborg check experiment=cmass_south data_dir=DIR plot=south.png
  torchborg sample experiment=custom galaxies=my.fits mask=my.ply z_min=0.45 z_max=0.6 cell=16

`torchborg COMMAND --help` lists every option."""


def sample(settings: Settings) -> None:
    from torchborg.runs import driver
    from torchborg.runs.launch import is_first_rank

    try:
        run = driver.sample(settings)
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes from the last checkpoint.", file=sys.stderr)
        raise
    if is_first_rank():
        from torchborg.analysis.summary import describe, summarise  # ArviZ would delay the first step

        print(describe(summarise(run)))


def check(settings: Settings) -> None:
    from torchborg.runs.cost import describe_cost
    from torchborg.runs.devices import devices_named
    from torchborg.runs.prepare import load_survey, prepare_model

    if settings.plot:
        from torchborg.report.survey_figure import load_and_draw

        survey = load_and_draw(settings)
    else:
        survey = load_survey(settings)
    print(f"{survey}\n{describe_cost(settings, survey)}", flush=True)
    prepare_model(settings, survey, devices_named(settings.device)[0])


def fetch(settings: Settings) -> None:
    from torchborg.config import configure
    from torchborg.fetch import boss

    for line in boss.fetch(settings, configure):
        print(line, flush=True)


def mock(settings: Settings) -> None:
    from torchborg.runs.mock_files import write_mock

    print(write_mock(settings))


def report(settings: Settings) -> None:
    from torchborg.report.page import write_report
    from torchborg.runs.run import open_run

    run = open_run(settings.run_dir, settings.trust)
    page = write_report(run, settings.lensing_map, settings.lensing_frame, settings.output, settings.landmarks)
    if problems := json.loads(page.with_name("summary.json").read_text()).get("projection", {}).get("problems"):
        print(f"The projected density shows systematics: {'; '.join(problems)}.")
    print(f"Wrote {page}")


def export(settings: Settings) -> None:
    from torchborg.export.command import export_run
    from torchborg.runs.run import open_run

    run = open_run(settings.run_dir, settings.trust)
    written = export_run(run, settings.formats, settings.last, settings.output)
    print(f"Wrote {len(written)} files into {settings.output or run.folder / 'export'}")


def bench(settings: BenchSettings) -> None:
    from torchborg.bench.table import table
    from torchborg.config import configure

    for line in table(settings, configure):
        print(line, flush=True)


COMMANDS: dict[str, Any] = {
    command.__name__: command for command in (sample, check, fetch, mock, report, export, bench)
}


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("-h", "--help"):
        print(USAGE)
        return
    if name == "--version":
        print(version("torchborg"))
        return
    # PyTorch's idle threads spin for milliseconds by default, on the cores that our kernels need next.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # large tensors get huge pages, which fault far less often
    with _exit_with_message():
        require(name in COMMANDS, f"There is no command {name!r}. Choose from: {', '.join(COMMANDS)}.")
        _run_with_hydra(COMMANDS[name], arguments)


@contextmanager
def _exit_with_message() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        sys.exit(f"torchborg: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _run_with_hydra(command: Callable[[Any], None], arguments: list[str]) -> None:
    import hydra

    from torchborg.config import CONFIG_MODULE, own_folder, plain_errors, quote_path, to_settings

    schema, config_name = (BenchSettings, "bench") if command is bench else (Settings, "config")
    overrides = [word for word in arguments if "=" in word and not word.startswith("-")]
    flags = [word for word in arguments if word not in overrides]
    for flag in flags:
        option = flag.lstrip("-").partition("=")[0].replace("-", "_")
        is_option = option == "experiment" or option in schema.__dataclass_fields__
        require(not (flag.startswith("-") and is_option), f"Write {option}=VALUE, not {flag}.")
    sweep = bool({"-m", "--multirun"} & set(flags))
    # Hydra reads sys.argv, and wants its flags in one place.
    overrides = [quote_path(word, sweep) for word in overrides]
    sys.argv = [f"torchborg {command.__name__}", *flags, *overrides]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # errors come to us, instead of being printed by Hydra

    @hydra.main(f"pkg://{CONFIG_MODULE}", config_name, "1.3")
    def job(config: Any) -> None:
        with _exit_with_message(), plain_errors(schema):  # before Hydra adds its own words
            settings = to_settings(config, schema)
            if sweep and schema is Settings:
                own = own_folder(config, overrides)
                if command in (sample, mock) or Path(own).expanduser().is_dir():
                    settings.run_dir = own
            # For a layer of the user's own, named by _target_. Someone else's run may be the current folder.
            if command in (sample, check, mock) or getattr(settings, "trust", False):
                sys.path.append(str(Path.cwd()))
            command(settings)

    with plain_errors(schema):
        job()
