"""The schema of the training sections of params.yaml, which documents each field. Field names are its keys."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

NonEmptyStr = Annotated[str, Field(min_length=1)]
# Any other value of `network.weights` is a path.
WEIGHT_KEYWORDS = ("pretrained", "none")


def _normalize_weights(value: str) -> str:
    return value.lower() if value.lower() in WEIGHT_KEYWORDS else value


class BaseConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class OutlierConfig(BaseConfig):
    kind: Literal["rfnb", "rfn", "rfb", "arithmetic", "geometric", "real"] = "rfnb"
    count: int = Field(default=4000, ge=1, le=10_000_000)
    chimeras: float = Field(default=0.5, ge=0, le=1)


class NetworkConfig(BaseConfig):
    backbone: NonEmptyStr = "mobilenetv4_conv_small.e2400_r224_in1k"
    weights: Annotated[NonEmptyStr, AfterValidator(_normalize_weights)] = "pretrained"
    dense: list[Annotated[int, Field(ge=1, le=65536)]] = Field(default_factory=list)
    dropout: float = Field(default=0.0, ge=0, lt=1)
    partners: list[NonEmptyStr] = Field(default_factory=list, max_length=8)
    flips: bool = False

    @property
    def has_weights_file(self) -> bool:
        return self.weights not in WEIGHT_KEYWORDS

    def without_weights(self) -> NetworkConfig:
        """Return a copy that loads no pretrained weights, for a network whose weights come from a bundle."""
        return self.model_copy(update={"weights": "none"})


class TeacherConfig(BaseConfig):
    frozen: NonEmptyStr | None = "convnext_tiny.fb_in22k"
    tuned: list[NonEmptyStr] = Field(default_factory=list, max_length=8)
    size: int = Field(default=140, ge=16, le=1024)
    epochs: int = Field(default=10, ge=1)


class TrainingConfig(BaseConfig):
    loss: Literal["cka", "ce_kl", "ce", "oe", "oecc", "cac"] = "cka"
    epochs: int = Field(default=8, ge=1)
    min_steps: int = Field(default=1000, ge=0)
    batch_size: int = Field(default=64, ge=2)
    outliers_per_batch: int = Field(default=16, ge=0)
    optimizer: Literal["muon", "adamw", "sgd"] = "muon"
    learning_rate: float = Field(default=0.004, gt=0)
    last_layer_share: float = Field(default=1.0, gt=0, le=1)
    first_layer_share: float = Field(default=0.03, gt=0, le=1)
    weight_decay: float = Field(default=0.05, ge=0)
    kl_weight: float = Field(default=0.5, ge=0)
    anchor_weight: float = Field(default=0.1, ge=0)
    balance: float = Field(default=0.5, ge=0, le=1)
    unlabelled: int = Field(default=20_000, ge=0, le=1_000_000)
    round_share: float = Field(default=0.1, gt=0, le=1)
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"


# `TrainingConfig` values for transformers and other large networks, used by the preset `accurate` and tuned teachers.
LARGE_NETWORK_OVERRIDES = {
    "optimizer": "adamw",
    "learning_rate": 0.001,
    "last_layer_share": 0.1,
    "first_layer_share": 0.015,
    "anchor_weight": 0.05,
}
