"""The images that the gate evaluates on, and each model's predictions. Classes have their current names in taxa.csv."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from planktosift.config.params import Params
from planktosift.config.training import OutlierConfig
from planktosift.errors import WorkspaceError
from planktosift.imaging.decoding import Pixels, convert_array, decode_image
from planktosift.imaging.digests import truncate_digests
from planktosift.inference.classifier import Classifier
from planktosift.io.image_store import ImageArray
from planktosift.io.json_files import read_json
from planktosift.io.readers import read_sources
from planktosift.io.records import Crop, ReadReport
from planktosift.labels.label_history import list_recorded_labels
from planktosift.labels.log import open_log_file
from planktosift.labels.taxa import read_taxa
from planktosift.model.bundle import Bundle
from planktosift.registry.prediction_cache import (
    KEY_COLUMNS,
    PREDICTION_COLUMNS,
    cache_predictions,
    read_cached_predictions,
)
from planktosift.statistics.split import ANOMALY_ROLES
from planktosift.training_data.artifacts import PackedDataset
from planktosift.training_data.pack import resolve_source_location
from planktosift.workspace.layout import Workspace

CHUNK_SIZE = 4096
# With fewer real anomalies than this, rejection is also tested on OUTLIER_COUNT outliers generated from test images.
MIN_ANOMALY_COUNT = 20
OUTLIER_COUNT = 300
ANSWER_ROLE = "answer"
OUTLIER_ROLE = "outlier"


class _RowPrediction(NamedTuple):
    row: int
    verdict: str
    label: str


class _Outlier(NamedTuple):
    source_row: int
    image: Pixels


class GateDataset:
    """Every table is indexed by the row in the packed store. Generated outliers are numbered after its last row."""

    def __init__(self, workspace: Workspace, params: Params) -> None:
        if not PackedDataset.exists(workspace):
            raise WorkspaceError("The gate needs the packed test images. Run `dvc repro split` or `dvc pull` first.")
        self._workspace = workspace
        self._params = params
        self._taxa = read_taxa(workspace)
        self._predictions_by_digest: dict[str, pd.DataFrame] = {}
        self.packed = PackedDataset(workspace)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The source's test images and anomalies, and every answer: `id`, `label`, `digest`, `role` and `junk`."""
        table = self.packed.table[["id", "label", "digest", "role"]]
        library_size = self.packed.first_answer_index
        library = table[:library_size][table.role[:library_size].isin(["test", *ANOMALY_ROLES])]
        answers = table[library_size:]
        # An answer about a test image overrides its label.
        overrides = dict(zip(answers.digest, answers.label, strict=True))
        library = library.assign(
            label=[overrides.get(digest, label) for digest, label in zip(library.digest, library.label, strict=True)]
        )
        answers = answers[~answers.digest.isin(library.digest)]
        # Without a library, the held-out answers are the only test images.
        is_test = (answers.role == "test") & (not library_size)
        table = pd.concat([library, answers.assign(role=answers.role.where(is_test, ANSWER_ROLE))])
        junk_labels = read_json(self._workspace.junk)
        is_junk_by_class = self._taxa.resolve_classes({label: label in junk_labels for label in table.label.unique()})
        names = table.label.map(self._taxa.get_current_name)
        return table.assign(label=names, junk=names.map(is_junk_by_class).astype(bool) | (table.role == "particle"))

    def get_class_kinds(self, bundle: Bundle) -> dict[str, bool]:
        """Return whether each class of `bundle` is junk, by its current name."""
        return self._taxa.resolve_classes(bundle.is_junk_by_class)

    def find_withdrawn_classes(self) -> set[str]:
        """Return the classes that occur in the answer log but that no image has now, such as a corrected typo."""
        with open_log_file(self._workspace.log_copy) as log:
            recorded_names = set(map(self._taxa.get_current_name, list_recorded_labels(log)))
        return recorded_names - set(map(self._taxa.get_current_name, self.packed.table.label.unique()))

    def select_unseen_rows(self, *bundles: Bundle) -> pd.DataFrame:
        """Return the rows that all `bundles` can score, and that none has trained or calibrated on."""
        table = pd.concat([self.table, self._outlier_table])
        for bundle in bundles:
            table = table[table.index.isin(self.get_predictions(bundle).index)]
        return table

    def get_predictions(self, bundle: Bundle) -> pd.DataFrame:
        """Return the top class (`label`) and whether the verdict is taxon (`kept`) for each row unseen by `bundle`."""
        if bundle.digest not in self._predictions_by_digest:
            predictions = self._score_unseen_rows(bundle)
            names = predictions.label.map(self._taxa.get_current_name)
            is_kept = (predictions.verdict != "unknown") & ~names.map(self.get_class_kinds(bundle)).astype(bool)
            self._predictions_by_digest[bundle.digest] = pd.DataFrame({"label": names, "kept": is_kept})
        return self._predictions_by_digest[bundle.digest]

    @cached_property
    def _outliers(self) -> list[_Outlier]:
        table = self.table
        is_test = table.role == "test"
        test_rows = table.index[is_test & ~table.junk].to_numpy()
        anomaly_count = (table.role.isin(ANOMALY_ROLES) | (table.junk & is_test)).sum()
        if not len(test_rows) or anomaly_count >= MIN_ANOMALY_COUNT:
            return []
        from planktosift.training.outliers.generator import generate_outliers  # Slow to import.

        config = OutlierConfig(count=OUTLIER_COUNT)
        outliers = generate_outliers(self.packed.images, test_rows, config, self.packed.preprocessing.align, seed=0)
        return list(map(_Outlier._make, outliers))

    @property
    def _outlier_table(self) -> pd.DataFrame:
        rows = len(self.packed.images) + np.arange(len(self._outliers))
        labels = self.table.label.loc[[outlier.source_row for outlier in self._outliers]].tolist()
        return pd.DataFrame({"id": "", "label": labels, "digest": "", "role": OUTLIER_ROLE, "junk": True}, rows)

    def _score_unseen_rows(self, bundle: Bundle) -> pd.DataFrame:
        seen_digests = np.concatenate([bundle.reference.trained_digests, bundle.reference.calibration_digests])
        table = self.table[~np.isin(truncate_digests(self.table.digest), seen_digests)]
        classifier = Classifier(bundle)
        if bundle.preprocessing != self.packed.preprocessing:
            return _to_frame(self._score_original_crops(classifier, table))
        cached = read_cached_predictions(self._workspace, bundle, table)
        predictions = pd.concat([cached, _to_frame(self._score_packed_images(classifier, table.drop(cached.index)))])
        cache_predictions(self._workspace, bundle, table[KEY_COLUMNS].join(predictions))
        return predictions

    def _score_packed_images(self, classifier: Classifier, table: pd.DataFrame) -> Iterator[_RowPrediction]:
        def score_rows(images: ImageArray, rows: NDArray[np.intp], offset: int) -> Iterator[_RowPrediction]:
            result = classifier.bundle.classify(classifier.compute_outputs(images, rows))
            return map(_RowPrediction, (rows + offset).tolist(), result.verdict, result.label, strict=True)

        rows = table.index.to_numpy()
        for start in range(0, len(rows), CHUNK_SIZE):
            yield from score_rows(self.packed.images, rows[start : start + CHUNK_SIZE], 0)
        if self._outliers:
            outliers = np.stack([outlier.image for outlier in self._outliers])
            yield from score_rows(outliers, np.arange(len(outliers)), len(self.packed.images))

    def _score_original_crops(self, classifier: Classifier, table: pd.DataFrame) -> Iterator[_RowPrediction]:
        """Score images from the source and the answer log, for a model whose preprocessing differs from the store's."""
        library = table[table.index < self.packed.first_answer_index]
        library_ids = set(library.id)
        row_by_digest = dict(zip(library.digest, library.index, strict=True))
        sources = [resolve_source_location(self._workspace, self._params)] if library_ids else []
        crops = (crop for crop in read_sources(sources, ReadReport()) if crop.id in library_ids)
        for scored in classifier.score_crops(crops, ReadReport(), with_statistics=True):
            if scored.image_statistics and scored.image_statistics.digest in row_by_digest:
                row = row_by_digest[scored.image_statistics.digest]
                yield _RowPrediction(row, scored.prediction.verdict, scored.prediction.label)

        answers = table[table.index >= self.packed.first_answer_index]
        for scored in classifier.score_crops(self._iter_answer_and_outlier_crops(answers), ReadReport()):
            yield _RowPrediction(int(scored.crop.id), scored.prediction.verdict, scored.prediction.label)

    def _iter_answer_and_outlier_crops(self, answers: pd.DataFrame) -> Iterator[Crop]:
        """Yield crops whose `id` is their row."""
        row_by_digest = dict(zip(answers.digest, answers.index, strict=True))
        with open_log_file(self._workspace.log_copy) as log:
            for record in log.iter_labelled_images():
                if record["digest"] in row_by_digest:
                    yield Crop(str(row_by_digest[record["digest"]]), "", partial(decode_image, record["png"]))
        for row, outlier in zip(self._outlier_table.index, self._outliers, strict=True):
            yield Crop(str(row), "", partial(convert_array, outlier.image))


def _to_frame(predictions: Iterable[_RowPrediction]) -> pd.DataFrame:
    """Index the predictions by row. A source can hold the same image twice, in which case the last one is used."""
    values_by_row = {prediction.row: (prediction.verdict, prediction.label) for prediction in predictions}
    return pd.DataFrame(list(values_by_row.values()), pd.Index(list(values_by_row), dtype=int), PREDICTION_COLUMNS, str)
