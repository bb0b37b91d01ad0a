"""The paths of a workspace. They must match those in dvc.yaml."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from planktosift.errors import WorkspaceError
from planktosift.io.s3 import is_s3_url

if TYPE_CHECKING:
    from planktosift.config.training import NetworkConfig

PACKAGE_DIRECTORY = Path(__file__).parents[1]
MODEL_NAME = "planktosift"


class _RelativePath:
    """A descriptor that resolves `relative_path` against the workspace's root."""

    def __init__(self, relative_path: str) -> None:
        self._relative_path = relative_path

    def __get__(self, workspace: Workspace, owner: type) -> Path:
        return workspace.root / self._relative_path


@dataclass(frozen=True)
class Workspace:
    root: Path

    params = _RelativePath("params.yaml")
    manifest = _RelativePath("planktosift.json")
    dvc_lock = _RelativePath("dvc.lock")
    adopted = _RelativePath("adopted")
    taxa = _RelativePath("taxa.csv")
    dvc_yaml = _RelativePath("dvc.yaml")

    sources = _RelativePath("data/sources")
    images = _RelativePath("data/packed/images.npy")
    index = _RelativePath("data/packed/index.parquet")
    preprocessing = _RelativePath("data/packed/preprocessing.json")
    contents = _RelativePath("data/packed/contents.json")
    answer_images = _RelativePath("data/answers/images.npy")
    answer_index = _RelativePath("data/answers/index.parquet")
    log_copy = _RelativePath("data/answers/log.db")
    junk = _RelativePath("data/split/junk.json")
    roles = _RelativePath("data/split/roles.parquet")
    ledger = _RelativePath("data/split/ledger.parquet")
    split_notes = _RelativePath("data/split/notes.json")
    stream_images = _RelativePath("data/stream/images.npy")
    stream_index = _RelativePath("data/stream/index.parquet")
    stream_junk = _RelativePath("data/stream/junk.json")
    stream_draw = _RelativePath("data/stream/draw.json")
    outliers = _RelativePath("data/auxiliary/images.npy")
    features = _RelativePath("data/features/features.npy")
    precision = _RelativePath("data/features/precision.json")
    quantised = _RelativePath("data/features/network-int8.onnx")
    logits = _RelativePath("data/features/logits.npy")
    stream_features = _RelativePath("data/features/stream.npy")

    network = _RelativePath("models/network")
    training = _RelativePath("models/network/training.json")
    trained = _RelativePath("models/network/trained.npy")
    stream_targets = _RelativePath("models/network/stream.parquet")
    added_outputs = _RelativePath("models/network/added.safetensors")
    bundle = _RelativePath("models/bundle")
    champion = _RelativePath("models/champion")

    log = _RelativePath("labels/log.db")
    queue = _RelativePath("labels/queue.db")
    history = _RelativePath("history/history.db")

    reports = _RelativePath("reports")
    contact_sheet = _RelativePath("reports/outliers.png")
    report = _RelativePath("reports/report.html")
    metrics = _RelativePath("reports/metrics.json")
    class_table = _RelativePath("reports/classes.csv")
    figures = _RelativePath("reports/figures")
    plots = _RelativePath("reports/plots")

    counts = _RelativePath("reports/counts")
    reproductions = _RelativePath("reports/reproductions")

    database = _RelativePath("mlruns/mlflow.db")
    artifacts = _RelativePath("mlruns/artifacts")

    interpreter = _RelativePath(".planktosift/python")
    fingerprints = _RelativePath(".planktosift/fingerprints")
    checkpoints = _RelativePath(".planktosift/checkpoints")
    teacher_features = _RelativePath(".planktosift/teacher")
    run_options = _RelativePath(".planktosift/run_options.json")
    stage_status = _RelativePath(".planktosift/stage_status.json")
    bundle_cache = _RelativePath(".planktosift/bundles")
    verdict_cache = _RelativePath(".planktosift/verdicts")
    prefect_home = _RelativePath(".planktosift/prefect")
    learned_log_head = _RelativePath(".planktosift/learned")
    pending_overrides = _RelativePath(".planktosift/changes.json")
    outcome = _RelativePath(".planktosift/outcome")
    logs = _RelativePath(".planktosift/logs")
    lock = _RelativePath(".planktosift/lock")

    @classmethod
    def find(cls, directory: Path = Path()) -> Workspace:
        workspace = cls(directory.resolve())
        if not workspace.exists():
            raise WorkspaceError(
                f"{workspace.root} is not a workspace: it needs dvc.yaml and params.yaml. "
                "Change to one, or make one with `planktosift init DIR --data SOURCE`, --model or --stream."
            )
        return workspace

    def exists(self) -> bool:
        return self.params.is_file() and self.dvc_yaml.is_file()

    def resolve_weights(self, config: NetworkConfig) -> NetworkConfig:
        """Return `config` with the path of its weights file, if it has one, made absolute."""
        if not config.has_weights_file:
            return config
        return config.model_copy(update={"weights": self.resolve_location(config.weights)})

    def resolve_location(self, location: str) -> str:
        """Make a path from params.yaml absolute. An S3 URL is returned unchanged."""
        return location if is_s3_url(location) else str(self.root / Path(location).expanduser())

    def relativize_location(self, location: str) -> str:
        """Return `location` as params.yaml stores it: relative if inside the workspace, so that both can be moved."""
        if is_s3_url(location):
            return location
        path = Path(location).expanduser().resolve()
        return f"./{path.relative_to(self.root).as_posix()}" if path.is_relative_to(self.root) else path.as_posix()
