"""Typed settings of a run. docs/configuration.md describes each; `conf/` holds the experiments."""

import math
from dataclasses import asdict, dataclass, field, fields
from numbers import Real
from typing import Any

from torchborg.errors import require

DTYPES = ("float32", "float64")
GROUPS = ("gravity", "bias", "likelihood", "sampler")
LOGGERS = ("csv", "tensorboard")
FORMATS = ("fits", "healpix", "borg", "monofonic")
BENCH_WORK = (
    "gravity",
    "region",
    "2lpt",
    "pm",
    "ap",
    "step",
    "linear",
    "cic",
    "bias",
    "robust_poisson",
    "overdispersed",
)


class InMemory(str):
    """A table or a map that stands where a path would. As text, it is the label that messages and run.h5 show."""

    data: Any

    def __deepcopy__(self, memo: dict) -> "InMemory":
        return self


@dataclass
class Columns:
    ra: str = "RA"
    dec: str = "DEC"
    z: str = "Z"
    cz: str | None = None
    apparent: str | None = None
    absolute: str | None = None
    angles: str | None = None


@dataclass
class Magnitudes:
    apparent: list[float] | None = None
    absolute: list[float] | None = None


@dataclass
class Schechter:
    m_star: float | None = None
    alpha: float | None = None


@dataclass
class CatalogueSettings:
    """A new option defaults to None, which is also how a run that was stored without it reads."""

    galaxies: str | None = None
    table: str | None = None
    columns: Columns = field(default_factory=Columns)
    weights: list[str] | None = None
    magnitudes: Magnitudes = field(default_factory=Magnitudes)
    mask: str | None = None
    mask_frame: str | None = None
    mask_nside: int | None = None
    min_completeness: float | None = None
    vetoes: list[str] | None = None
    randoms: str | None = None
    selection: str | None = None
    schechter: Schechter = field(default_factory=Schechter)
    z_min: float | None = None
    z_max: float | None = None
    shells: int | None = None
    split_caps: bool | None = None

    def check(self, prefix: str) -> None:
        require(self.shells is None or self.shells >= 1, f"{prefix}shells must be 1 or more, not {self.shells}.")
        require(self.mask_nside in (None, 256, 512, 1024, 2048), f"{prefix}mask_nside must be 256, 512, 1024 or 2048.")
        for kind, bounds in vars(self.magnitudes).items():
            require(
                bounds is None
                or (len(bounds) == 2 and all(isinstance(x, float) for x in bounds) and abs(bounds[0] - bounds[1]) > 0),
                f"{prefix}magnitudes.{kind} takes two limits, as in [11.5,12.5], not {bounds}. "
                "Samples with different cuts go under catalogues.NAME in an experiment file.",
            )


@dataclass
class TemplateSettings:
    """A map at `path`, or the mean of a `column` of the randoms. With `path` None and no column, it is left out."""

    path: str | None = ""
    column: str | None = None
    element: int | None = None
    frame: str | None = None
    blank: float | None = None


@dataclass
class BoxSettings:
    shape: list[int] | None = None
    size: list[float] | None = None
    corner: list[float] | None = None


@dataclass
class CosmologySettings:
    omega_m: float = 0.2889
    omega_b: float = 0.048597
    h: float = 0.6774
    n_s: float = 0.9667
    sigma8: float = 0.8159
    w0: float = -1.0
    wa: float = 0.0


@dataclass
class APSettings:
    """The Alcock–Paczyński test. Each range is that of a flat prior; without one, the velocity bias is 1."""

    enabled: bool = False
    omega_m: list[float] = field(default_factory=lambda: [0.15, 0.55])
    w0: list[float] = field(default_factory=lambda: [-1.3, -0.7])
    velocity_bias: list[float] | None = field(default_factory=lambda: [0.0, 1.5])
    geometry_only: bool = False


@dataclass
class MockSettings:
    enabled: bool = False
    seed: int = 0
    density: float = 3e-4
    radius: float = 20.0
    bias: dict[str, Any] | None = field(
        default_factory=lambda: {"cholesky": [0.7, 0.3, -0.05, 0, 0.05, 0.25, 0.1, 0, 0.2, 0, 0, 0, 0, 0.05]}
    )
    dispersion: float = 0.4
    foreground: float = 0.03
    centre: list[float] | None = None
    omega_m: float | None = None
    w0: float | None = None
    cell: float | None = None

    def check(self) -> None:
        require(self.seed >= 0, f"mock.seed must be 0 or more, not {self.seed}.")
        require(0 <= self.dispersion < math.inf, f"mock.dispersion must be 0 or more, not {self.dispersion}.")
        require(self.cell is None or 0.01 < self.cell < math.inf, f"mock.cell must be positive, not {self.cell}.")
        require(0 < self.radius <= 180, f"mock.radius must be 0 to 180 degrees, not {self.radius}.")
        require(0 < self.density <= 1, f"mock.density must be 0 to 1 per (Mpc/h)³, not {self.density}.")

    @property
    def is_a_table(self) -> bool:
        """Whether it is drawn in a cosmology of its own, as galaxies, and then gridded like any survey."""
        return self.enabled and (self.omega_m, self.w0) != (None, None)


@dataclass
class SurveySettings(CatalogueSettings):
    """One catalogue, or several under `catalogues`, and how they are gridded."""

    catalogues: dict[str, CatalogueSettings] = field(default_factory=dict)
    templates: dict[str, TemplateSettings] = field(default_factory=dict)
    cell: float = 15.6
    padding: float = 60.0
    box: BoxSettings = field(default_factory=BoxSettings)
    patch_nside: int | None = None
    patch_slices: int = 1
    weighted_counts: bool = False
    auto_veto: bool = True
    mock: MockSettings = field(default_factory=MockSettings)

    def named_catalogues(self) -> dict[str, CatalogueSettings]:
        single = CatalogueSettings(**{f.name: getattr(self, f.name) for f in fields(CatalogueSettings)})
        if not self.catalogues:
            return {"": single}
        for key, default in asdict(CatalogueSettings()).items():
            require(
                asdict(single)[key] == default,
                f"This experiment has several catalogues: set catalogues.NAME.{key}, not {key}.",
            )
        return self.catalogues

    def used_templates(self) -> dict[str, TemplateSettings]:
        used = {name: own for name, own in self.templates.items() if own.path is not None or own.column}
        for name, own in used.items():
            require(bool(own.path) != bool(own.column), f"Give templates.{name} either a path or a column.")
        return used


@dataclass
class Settings(SurveySettings):
    """Everything that a command needs. The four groups are a `_target_` and its keyword arguments."""

    run_dir: str = "runs/run"
    data_dir: str = "data"
    cache_dir: str | None = None
    plot: str | None = None
    mirror: str = "https://data.sdss.org/sas/dr12/boss/lss/"
    lensing_map: str | None = None
    lensing_frame: str | None = None
    published_bias: dict[str, Any] | None = None
    landmarks: dict[str, Any] | None = None
    output: str | None = None
    trust: bool = False
    formats: list[str] = field(default_factory=lambda: list(FORMATS))
    last: int | None = None
    holdout: float | None = None
    seed: int = 0
    samples: int = 400
    target_ess: int | None = None
    max_samples: int = 5000
    warmup: int = 200
    init_from: str | None = None
    save_every: int = 5
    chains: int = 1
    ranks_per_chain: int = 1
    concurrent_chains: int | None = None
    loggers: list[str] = field(default_factory=lambda: ["csv"])
    device: str = "auto"
    dtype: str = "float32"
    checkpoint_seconds: float = 30.0
    cosmology: CosmologySettings = field(default_factory=CosmologySettings)
    ap: APSettings = field(default_factory=APSettings)
    power_table: str | None = None
    gravity: Any = "???"
    bias: Any = "???"
    likelihood: Any = "???"
    sampler: Any = "???"

    def __post_init__(self) -> None:
        least = {"seed": 0, "samples": 0, "warmup": 15, "save_every": 1, "chains": 1, "checkpoint_seconds": 0}
        least |= {"max_samples": 1, "ranks_per_chain": 1}
        least |= {key: 1 for key in ("target_ess", "concurrent_chains") if getattr(self, key) is not None}
        for key, bound in least.items():
            require(getattr(self, key) >= bound, f"{key} must be {bound} or more, not {getattr(self, key)}.")
        for name in self.loggers:
            require(name in LOGGERS, f"There is no logger {name!r}. Choose from: {', '.join(LOGGERS)}.")
        require(self.dtype in DTYPES, f"dtype must be float32 or float64, not {self.dtype}.")
        require(0 <= (self.holdout or 0) <= 0.9, f"holdout must be a share from 0 to 0.9, not {self.holdout}.")
        for label, pair in (self.published_bias or {}).items():
            require(
                _are_numbers(pair, 2) and pair[0] >= 0, f"published_bias.{label} must be [redshift, bias], not {pair}."
            )
        check_landmarks(self.landmarks or {})
        require(self.run_dir, "run_dir must name a folder.")


def _are_numbers(values: Any, count: int) -> bool:
    """OmegaConf would refuse whole numbers in a dict's lists of floats, so those are checked here."""
    return isinstance(values, list | tuple) and len(values) == count and all(isinstance(x, Real) for x in values)


def check_landmarks(landmarks: dict[str, list[float]]) -> None:
    for label, place in landmarks.items():
        require(
            _are_numbers(place, 3) and abs(place[0]) <= 360 and abs(place[1]) <= 90 and 0 <= place[2] < 10,
            f"landmarks.{label} must be [RA, Dec, redshift], with angles in degrees, not {place}.",
        )


@dataclass
class BenchSettings:
    """The options of `torchborg bench`; docs/speed.md describes each."""

    sizes: list[Any] = field(default_factory=lambda: [64, 128])
    work: list[str] = field(default_factory=lambda: list(BENCH_WORK))
    dtypes: list[str] = field(default_factory=lambda: ["float32"])
    device: str = "auto"
    compare: bool = True
    seconds: float = 2.0

    def __post_init__(self) -> None:
        for key, choices in (("work", BENCH_WORK), ("dtypes", DTYPES)):
            for value in getattr(self, key):
                require(value in choices, f"There is no {value!r} for {key}. Choose from: {', '.join(choices)}.")
        for shape in self.shapes():
            require(
                len(shape) == 3 and all(isinstance(n, int) and n >= 32 and n % 2 == 0 for n in shape),
                f"sizes takes even sides of 32 or more, as in sizes=[64,[240,192,160]], not {self.sizes}.",
            )
        require(0 <= self.seconds <= 3600, f"seconds must be 0 to 3600, not {self.seconds}.")

    def shapes(self) -> list[tuple[int, ...]]:
        return [tuple(size) if isinstance(size, list) else (size,) * 3 for size in self.sizes]
