"""The typed schema of params.yaml, which documents each parameter. Field names are the keys of that file."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import AfterValidator, Field, ValidationError, model_validator

from planktosift.acquisition import RULES
from planktosift.config.training import (
    LARGE_NETWORK_OVERRIDES,
    BaseConfig,
    NetworkConfig,
    NonEmptyStr,
    OutlierConfig,
    TeacherConfig,
    TrainingConfig,
)
from planktosift.detectors import DETECTORS
from planktosift.errors import ConfigurationError, suggest_name
from planktosift.imaging.bit_depth import BIT_DEPTHS
from planktosift.io.class_directories import validate_class_level
from planktosift.io.filesystems.base import normalize_unicode

YAML_NULLS = ("", "null", "Null", "NULL", "~")


def _build_choice_validator(kind: str, choices: Collection[str]) -> AfterValidator:
    def validate_choice(name: str) -> str:
        if name.lower() not in choices:
            raise ValueError(f"there is no such {kind}. {suggest_name(name, choices)}")
        return name.lower()

    return AfterValidator(validate_choice)


def _validate_bit_depth(bits: int) -> int:
    if bits not in BIT_DEPTHS:
        raise ValueError(f"choose from {', '.join(map(str, BIT_DEPTHS))}")
    return bits


# Not a `type` statement: _coerce_value needs `list` as the annotation's origin.
ClassNames = list[Annotated[str, AfterValidator(normalize_unicode)]]


class DataConfig(BaseConfig):
    source: NonEmptyStr | None = "demo"
    model: NonEmptyStr | None = None
    split: str | None = None
    samples: str | None = None
    junk: ClassNames = Field(default_factory=list)
    class_level: Annotated[str, AfterValidator(validate_class_level)] = "auto"


class ImageConfig(BaseConfig):
    size: int = Field(default=96, ge=16, le=1024)
    colour: Literal["auto", "grey", "rgb"] = "auto"
    align: bool = True
    framing: int = Field(default=2, ge=1, le=2)
    bits: Annotated[int, AfterValidator(_validate_bit_depth)] | None = None
    pixel_um: float | None = Field(default=None, gt=0, lt=10_000)


class SplitConfig(BaseConfig):
    seed: int = Field(default=0, ge=0)
    test: float = Field(default=0.15, ge=0, le=0.5)
    calibration: float = Field(default=0.1, gt=0, lt=0.5)
    groups: bool = True
    particles: ClassNames = Field(default_factory=list)
    novel: ClassNames = Field(default_factory=list)
    auxiliary: ClassNames = Field(default_factory=list)
    ignore: ClassNames = Field(default_factory=list)


class DetectorConfig(BaseConfig):
    name: Annotated[str, _build_choice_validator("detector", DETECTORS)] = "pattern"
    keep: float = Field(default=0.95, gt=0, le=1)
    by_class: bool = True
    junk_weight: float = Field(default=1.0, ge=0, le=100)


class PromotionConfig(BaseConfig):
    automatic: bool = True


class AskConfig(BaseConfig):
    rule: Annotated[str, _build_choice_validator("rule", RULES)] = "mixed"
    weekly_budget: int = Field(default=500, ge=0)
    total_budget: int | None = Field(default=None, ge=1)
    buffer: int = Field(default=200, ge=1)
    uncertainty: float = Field(default=0.7, ge=0, le=1)
    diversity: float = Field(default=0.5, ge=0, le=1)


class WatchConfig(BaseConfig):
    sources: list[NonEmptyStr] = Field(default_factory=list)
    samples: str | None = None
    settle_seconds: float = Field(default=10, ge=0, le=3600)
    rescore: bool = True


class ScheduleConfig(BaseConfig):
    watch: str | None = "*/10 * * * *"
    learn: str | None = "5 2 * * *"
    report: str | None = "5 6 * * *"
    train: str | None = None
    timezone: NonEmptyStr = "UTC"


class Params(BaseConfig):
    seed: int = Field(default=0, ge=0, lt=2**32)
    data: DataConfig = DataConfig()
    image: ImageConfig = ImageConfig()
    split: SplitConfig = SplitConfig()
    outliers: OutlierConfig = OutlierConfig()
    network: NetworkConfig = NetworkConfig()
    teacher: TeacherConfig = TeacherConfig()
    train: TrainingConfig = TrainingConfig()
    detector: DetectorConfig = DetectorConfig()
    promotion: PromotionConfig = PromotionConfig()
    ask: AskConfig = AskConfig()
    watch: WatchConfig = WatchConfig()
    schedules: ScheduleConfig = ScheduleConfig()

    @property
    def training_config(self) -> TrainingConfig:
        """The effective `train` section. Without pretrained weights, every layer gets the full learning rate."""
        overrides = {"first_layer_share": 1.0, "last_layer_share": 1.0}
        return self.train.model_copy(update=overrides) if self.network.weights == "none" else self.train

    @property
    def class_lists(self) -> dict[str, list[str]]:
        """The parameters that assign a role to whole classes, by dotted key."""
        return {
            "data.junk": self.data.junk,
            "split.particles": self.split.particles,
            "split.novel": self.split.novel,
            "split.auxiliary": self.split.auxiliary,
            "split.ignore": self.split.ignore,
        }

    @model_validator(mode="after")
    def _check_class_lists_are_disjoint(self) -> Params:
        names = [name for class_list in self.class_lists.values() for name in set(class_list)]
        if duplicates := sorted(name for name in names if names.count(name) > 1):
            raise ValueError(f"'{duplicates[0]}' may be in only one of data.junk and the lists under split")
        return self


PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "accurate": {
        "image.size": 140,
        "outliers.count": 16000,
        "network.backbone": "vit_base_patch14_dinov2.lvd142m",
        "network.partners": ["convnext_tiny.fb_in22k"],
        "network.flips": True,
        "train.epochs": 10,
        **{f"train.{name}": value for name, value in LARGE_NETWORK_OVERRIDES.items()},
        "detector.name": "fused",
    },
    "distilled": {
        "teacher.tuned": ["vit_base_patch14_dinov2.lvd142m", "convnext_tiny.fb_in22k"],
        "train.epochs": 40,
        "train.min_steps": 10_000,
        "train.unlabelled": 200_000,
    },
    "paper": {
        "image.size": 32,
        "image.align": False,
        "split.test": 0.1667,
        "outliers.count": 20000,
        "outliers.chimeras": 0.0,
        "network.backbone": "wrn_40_2",
        "network.weights": "none",
        "network.dropout": 0.3,
        "train.epochs": 100,
        "train.min_steps": 0,
        "train.batch_size": 128,
        "train.outliers_per_batch": 32,
        "train.optimizer": "sgd",
        "train.learning_rate": 0.01,
        "train.first_layer_share": 1.0,
        "train.weight_decay": 0.0005,
        "train.anchor_weight": 0.05,
        "train.balance": 0.0,
        "train.unlabelled": 0,
        "detector.name": "mahalanobis",
        "detector.by_class": False,
        "detector.junk_weight": 0.0,
    },
    "u3dal": {
        "image.size": 224,
        "image.align": False,
        "network.backbone": "mobilenetv2_100.ra_in1k",
        "network.dense": [1024, 512, 100],
        "train.loss": "ce",
        "train.optimizer": "adamw",
        "train.learning_rate": 0.001,
        "train.first_layer_share": 1.0,
        "train.balance": 0.0,
        "train.unlabelled": 0,
        "ask.rule": "uncertainty",
        "ask.total_budget": 4000,
        "ask.buffer": 1000,
    },
}


def flatten_params(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of the nested mapping `tree` by dotted, lower-case key."""
    values: dict[str, Any] = {}
    for section, content in tree.items():
        if content == "" and str(section).lower() in _SECTIONS:
            continue
        items = content.items() if isinstance(content, Mapping) else [(None, content)]
        for name, value in items:
            key = (str(section) if name is None else f"{section}.{name}").lower()
            if key in values:
                raise ConfigurationError(f"params.yaml: {key} is given twice. Keep one.")
            values[key] = value
    return values


_SECTIONS = {
    name: field.default for name, field in Params.model_fields.items() if isinstance(field.default, BaseConfig)
}
_TYPE_BY_KEY = {"seed": int} | {
    f"{section}.{name}": field.annotation
    for section, config in _SECTIONS.items()
    for name, field in type(config).model_fields.items()
}


def validate_params(values: Mapping[str, Any], origin: str = "params.yaml") -> Params:
    """Build `Params` from `values`, keyed by dotted name. `origin` prefixes the message of a `ConfigurationError`."""
    tree: dict[str, Any] = {}
    for key, value in values.items():
        if key not in _TYPE_BY_KEY:
            raise ConfigurationError(f"{origin}: unknown key '{key}'. {suggest_name(key, _TYPE_BY_KEY)}")
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = _coerce_value(value, _TYPE_BY_KEY[key])
    try:
        return Params.model_validate(tree)
    except ValidationError as error:
        detail = error.errors()[0]
        key = ".".join(map(str, detail["loc"][:2]))
        is_scalar = isinstance(detail["input"], str | int | float)
        subject = f"{key} is {detail['input']!r:.80}:" if key and is_scalar else key
        raise ConfigurationError(f"{origin}: {subject} {detail['msg'].removeprefix('Value error, ')}") from error


def _coerce_value(value: Any, annotation: Any) -> Any:
    """Convert a YAML scalar according to its field's `annotation`.

    Scalars are parsed as strings, so that the class name 007 does not become the integer 7.
    """
    if not isinstance(value, str):
        return value
    if get_origin(annotation) is list:
        return [] if value in YAML_NULLS else [value]
    if annotation in (float, float | None) and value not in YAML_NULLS:
        return value.replace(",", ".")
    if get_origin(annotation) is Literal:
        return value.lower()
    return None if value in YAML_NULLS and type(None) in get_args(annotation) else value
