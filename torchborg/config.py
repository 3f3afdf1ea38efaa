"""Hydra's side of the settings: the schemas of the config groups, overrides, and their errors."""

import difflib
import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_module
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from torchborg.errors import InputError, require
from torchborg.settings import FORMATS, GROUPS, BenchSettings, CatalogueSettings, InMemory, Settings, TemplateSettings

CONFIG_MODULE = "torchborg.conf"
ONE_FOR_EACH = ("galaxies", "mask", "mask_frame", "randoms", "selection", "z_min", "z_max", "shells")
PATH_KEYS = "run_dir|data_dir|cache_dir|init_from|galaxies|mask|vetoes|randoms|selection|power_table|path"
PATH_KEYS += "|plot|mirror|lensing_map|output"
PATH_OVERRIDE = re.compile(rf"(\+*(?:[\w.]+\.)?(?:{PATH_KEYS}))=(.+)", re.S)


@dataclass
class OpenSettings(Settings):
    """The settings while Hydra composes them: it cannot add an entry to a typed dict, or take one value or a list."""

    catalogues: dict[str, Any] = field(default_factory=dict)
    templates: dict[str, Any] = field(default_factory=dict)
    galaxies: Any = None
    mask: Any = None
    mask_frame: Any = None
    vetoes: Any = None
    randoms: Any = None
    selection: Any = None
    z_min: Any = None
    z_max: Any = None
    shells: Any = None
    landmarks: dict[str, Any] = field(default_factory=dict)
    formats: Any = field(default_factory=lambda: list(FORMATS))
    loggers: Any = field(default_factory=lambda: ["csv"])


@dataclass
class GravitySchema:
    _target_: str = MISSING
    supersampling: int = 2
    lightcone: bool | None = None
    rsd: bool = True
    a: float | None = None


@dataclass
class LPTSchema(GravitySchema):
    _target_: str = "torchborg.nn.LPT"
    order: int = 1


@dataclass
class PMSchema(GravitySchema):
    _target_: str = "torchborg.nn.PM"
    steps: int = 10
    mesh: int | None = None
    sharpen: bool | None = None
    a_start: float = 0.1


@dataclass
class HMCSchema:
    _target_: str = "torchborg.sampling.hmc.HMC"
    step_size: float = MISSING
    length: float = MISSING
    target_acceptance: float = MISSING
    max_gradients: int = MISSING


@dataclass
class LangevinSchema:
    _target_: str = "torchborg.sampling.langevin.Langevin"
    step_size: float = MISSING
    length: float = MISSING
    friction: float = MISSING
    tolerance: float = MISSING
    max_gradients: int = MISSING


SCHEMAS = {
    "settings": OpenSettings,
    "bench": BenchSettings,
    "gravity": LPTSchema,
    "pm": PMSchema,
    "hmc": HMCSchema,
    "langevin": LangevinSchema,
}
for name, schema in SCHEMAS.items():
    ConfigStore.instance().store(name=f"{name}_schema", node=schema)
OmegaConf.register_new_resolver(
    "first_present", lambda *paths: next((path for path in paths if Path(path).expanduser().is_file()), None)
)


def configure(*overrides: str, **values: Any) -> Settings:
    """The settings that the command line would use: `configure("experiment=demo", "samples=50")`.

    Options may be keywords too. These can hold tables and HEALPix arrays in place of paths:
    `configure(galaxies=table, mask=array, cell=16)`.
    """
    given: dict[str, InMemory] = {}
    with plain_errors(), _own_hydra():
        if "experiment" in values:
            overrides = (f"experiment={values.pop('experiment')}", *overrides)
        groups = [f"{key}={values.pop(key)}" for key in GROUPS if isinstance(values.get(key), str)]
        config = compose("config", [quote_path(override) for override in (*groups, *overrides)])
        OmegaConf.set_struct(config, False)
        config.merge_with(_labelled(values, "", given))
        settings = to_settings(config)
    for owner in (settings, *settings.catalogues.values(), *settings.templates.values()):
        vars(owner).update({key: given[v] for key, v in vars(owner).items() if isinstance(v, str) and v in given})
    return settings


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Hydra is a singleton, and may be running a command already."""
    running = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_module(CONFIG_MODULE, version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = running


def _labelled(value: Any, key: str, given: dict[str, InMemory]) -> Any:
    """The value in the types of a config. A table or a map is put into `given`, and leaves its label."""
    is_data = hasattr(value, "__len__") and not isinstance(value, str | list | tuple)
    if is_data and re.fullmatch(r"(.*\.)?(galaxies|mask|randoms|selection|path)(\.\d+)?", key):
        label = given[f"<{key}>"] = InMemory(f"<{key}>")
        label.data = value
        return str(label)
    require(not hasattr(value, "unit"), f"Give {key} as a plain number; lengths are in Mpc/h.")
    require(
        not is_data or isinstance(value, dict) or len(value) < 1000,
        f"{key} cannot be data. A template is {{'path': array}}.",
    )
    if isinstance(value, dict):
        return {name: _labelled(item, f"{key}.{name}".lstrip("."), given) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_labelled(item, f"{key}.{index}", given) for index, item in enumerate(value)]
    return str(value) if isinstance(value, Path) else value.tolist() if hasattr(value, "tolist") else value


def to_settings(config: DictConfig, schema: type = Settings) -> Any:
    """Check the whole config against the schema, with the keys that `+name=value` added."""
    values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    if schema is Settings:
        _divide_lists(values)
    return OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), values))


def _divide_lists(values: dict[str, Any]) -> None:
    """Turn `galaxies=[A,B] z_max=[0.4,0.7] mask=M` into `catalogues`, which are named after their files."""
    for own, key in product((values, *values["catalogues"].values()), ("vetoes", "formats", "loggers")):
        if isinstance(own, dict) and isinstance(own.get(key), str):
            own[key] = [own[key]]
    lists = {key: values[key] for key in ONE_FOR_EACH if isinstance(values[key], list)}
    if not lists:
        return
    lengths = {key: len(items) for key, items in lists.items()}
    count = max(lengths.values())
    require(not values["catalogues"], f"This experiment has several catalogues: set catalogues.NAME.{min(lists)}.")
    require(
        count and set(lengths.values()) == {count},
        f"Each list needs one entry for each sample, and {', '.join(f'{k} has {n}' for k, n in lengths.items())}.",
    )
    defaults = asdict(CatalogueSettings())
    samples = [{key: lists[key][i] if key in lists else values[key] for key in defaults} for i in range(count)]
    names = [re.sub(r"\W+", "_", Path(str(sample["galaxies"])).name.partition(".")[0]).strip("_") for sample in samples]
    if len(set(names) - {""}) < count:
        names = [f"sample{i + 1}" for i in range(count)]
    values |= defaults | {"catalogues": dict(zip(names, samples, strict=True))}


def own_folder(config: DictConfig, sweep: list[str]) -> str:
    """For one job of a sweep, run_dir with a folder for the swept values that it does not already depend on."""
    hydra, parse = HydraConfig.get(), OverridesParser.create().parse_overrides
    sweep = [*sweep, *(f"{key}={value}" for key, value in (hydra.sweeper.get("params") or {}).items())]
    swept = {override.key_or_group for override in parse(sweep) if override.is_sweep_override()}
    given = {override.key_or_group: override.get_value_element_as_str() for override in parse(hydra.overrides.task)}
    written = str(OmegaConf.to_container(config)["run_dir"])  # type: ignore[call-overload, index]
    if "${hydra:job." in written:
        return config.run_dir
    swept -= {"run_dir", *re.findall(r"\$\{([\w.]+)\}", written), *["experiment"] * ("run_dir" not in given)}
    labels = [f"{key}={given[key]}" for key in sorted(swept & set(given))]
    name = re.sub(r"[^\w.,=+-]", "_", label := ",".join(labels))
    if name != label or len(name) > 100:  # two paths may have become alike
        name = f"{name[-100:]}_{hashlib.sha256(label.encode()).hexdigest()[:8]}"
    return str(Path(config.run_dir, name))


def quote_path(override: str, sweep: bool = False) -> str:
    """Quote a path, in which Hydra's grammar would refuse ~, brackets and accents. Commas divide a list or a sweep."""
    match = PATH_OVERRIDE.fullmatch(override)
    if not match:
        return override
    key, value = match.groups()
    if value[0] + value[-1] == "[]" and key.endswith((*ONE_FOR_EACH, "vetoes")):
        if {*value[1:-1]} & {*"'\"[]"}:  # quoted already, or a sweep over lists
            return override
        return f"{key}=[{','.join(_quoted(path.strip()) for path in value[1:-1].split(',') if path.strip())}]"
    if value[0] in "'\"" and value[0] == value[-1]:
        return override
    return f"{key}={','.join(map(_quoted, value.split(',') if sweep else [value]))}"


def _quoted(path: str) -> str:
    return path if path == "null" else QuotedString(path, Quote.single).with_quotes()


@contextmanager
def plain_errors(schema: type = Settings) -> Iterator[None]:
    """Turn the errors of Hydra and OmegaConf into one InputError that names the option."""
    try:
        yield
    except OverrideParseException as error:
        raise InputError(f"Cannot read the option {error.override!r}. Options have the form name=value.") from None
    except yaml.YAMLError as error:
        raise InputError(f"Cannot read a config file: {error}") from None
    except MissingConfigException as error:
        choices = f" Choose from: {', '.join(error.options)}." if error.options else ""
        raise InputError(f"There is no config {error.missing_cfg_file}.{choices}") from None
    except (HydraException, OmegaConfBaseException) as error:
        cause = error.__cause__ or error.__context__ if isinstance(error, HydraException) else None
        source = cause if isinstance(cause, OmegaConfBaseException) else error
        key, reason = getattr(source, "full_key", None), str(source).partition("\n")[0]
        if key and re.match(r"Key '.*' (is )?not in", reason):
            raise InputError(_unknown_option(key, schema)) from None
        if "ListConfig" in reason:
            reason = f"it takes a list, such as {key}=[A,B]."
        if "is not a subclass of" in reason:
            example = f"{key}.enabled=true" if key in ("ap", "mock") else "+templates.NAME.path=FILE"
            reason = f"it is a set of options, such as {example}."
        raise InputError(f"Bad option {key}: {reason}" if key else str(error)) from None
    except ValueError as error:
        if str(error).startswith("Config group override"):  # Hydra has no class for this one
            raise InputError(f"{error}. A group such as bias= takes the name of one of its choices.") from None
        raise


def _unknown_option(key: str, schema: type) -> str:
    if schema is BenchSettings:
        return f"bench has no option {key}. Choose from: {', '.join(asdict(BenchSettings()))}."
    if key == "sampler.target_acceptance":
        return f"{key} is an option of sampler=hmc."
    if key in ("sampler.friction", "sampler.tolerance"):
        return f"{key} is an option of sampler=langevin."
    if key in ("gravity.steps", "gravity.mesh", "gravity.sharpen", "gravity.a_start"):
        return f"{key} is an option of gravity=pm."
    if key == "gravity.order":
        return f"{key} is an option of gravity=lpt."
    if key == "experiment":
        return "An experiment's file must start with the line: # @package _global_"
    parts = key.split(".")
    name = parts[min(1, len(parts) - 1)]
    if parts[0] == "landmarks":
        return f"There is no {key} yet. Add it with a plus sign: +{key}=[RA,Dec,z]"
    if parts[0] in ("templates", "catalogues") and len(parts) == 2:
        return f"There is no {key} yet. Add it with a plus sign: +{key}.OPTION=…"
    schemas: dict[str, Any] = {
        "": Settings,
        f"templates.{name}.": TemplateSettings,
        f"catalogues.{name}.": CatalogueSettings,
        "gravity.": LPTSchema,
        "sampler.": LangevinSchema,
    }
    known = [option for prefix, part in schemas.items() for option in _keys(asdict(part()), prefix)]
    if key in known or parts[0] in ("bias", "likelihood"):
        return f"The config has no {key} yet. Add it with a plus sign: +{key}=…"
    close = sorted(option for option in known if option.endswith(f".{key}") and not option.startswith("ap."))
    close += difflib.get_close_matches(key, [*known, "experiment"], n=1, cutoff=0.75)
    return f"There is no option {key}." + (f" Did you mean {close[0]}?" if close else "")


def _keys(tree: object, prefix: str = "") -> Iterator[str]:
    if isinstance(tree, dict):
        for key, value in tree.items():
            yield prefix + key
            yield from _keys(value, f"{prefix}{key}.")
