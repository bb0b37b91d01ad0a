"""The tables of Pu et al. 2021: each row's parameters, and the published results on DYB-PlanktonNet."""

from collections.abc import Mapping
from typing import NamedTuple

# Column headers by measure. The paper's TNR95 is the fraction of known images kept while 95% of anomalies are caught.
DETECTION_COLUMNS = {
    "accuracy": "ACC",
    "kept_at_95_caught": "TNR95",
    "auroc": "AUROC",
    "aupr": "AUPR",
    "dtacc": "DTACC",
}
CASE_STUDY_COLUMNS = {"case_accuracy": "ACC", "case_precision": "Precision", "case_recall": "Recall", "case_f1": "F1"}


class TableRow(NamedTuple):
    name: str
    published: tuple[float, ...]
    """The paper's values for the first columns, in percent."""
    loss: str = "cka"
    outliers: str = "rfnb"
    detector: str = "mahalanobis"
    is_binary_baseline: bool = False
    """Whether the row is VGG-11, trained to separate plankton from particles."""


class Table(NamedTuple):
    title: str
    rows: list[TableRow]
    columns: Mapping[str, str] = DETECTION_COLUMNS
    summary_measure: str = "auroc"
    """The measure of an additional column, which uses the workspace's own detector."""


# The published results of the proposed method.
CKA_RESULTS = 93.21, 79.94, 96.30, 98.23, 89.34
TABLES = {
    "table2": Table(
        "Table 2. Generated outliers",
        [
            TableRow("RFN", (93.13, 77.13, 95.28, 98.16, 88.36), outliers="rfn"),
            TableRow("RFB", (93.16, 76.22, 94.17, 98.01, 87.29), outliers="rfb"),
            TableRow("RFNB", CKA_RESULTS),
            TableRow("Arithmetic mean", (85.39,), outliers="arithmetic"),
            TableRow("Geometric mean", (81.77,), outliers="geometric"),
        ],
    ),
    "table3": Table(
        "Table 3. The loss, term by term",
        [
            TableRow("CE", (95.51, 73.98, 91.02, 92.76, 82.33), loss="ce"),
            TableRow("CE + KL", (92.89, 79.13, 95.98, 98.21, 88.95), loss="ce_kl"),
            TableRow("CKA", CKA_RESULTS),
        ],
    ),
    "table4": Table(
        "Table 4. Other losses, and another detector",
        [
            TableRow("OE", (92.81, 78.12, 94.28, 96.84, 87.94), loss="oe"),
            TableRow("CAC", (93.15, 79.01, 94.88, 97.73, 89.07), loss="cac"),
            TableRow("OECC", (93.80, 80.52, 95.65, 97.86, 90.22), loss="oecc"),
            TableRow("CKA", CKA_RESULTS),
            TableRow("CKA with MSP", (93.21, 65.59, 80.66, 95.71, 76.47), detector="msp"),
        ],
    ),
    "table5": Table(
        "Table 5. Generated against real outliers",
        [TableRow("RFNB", CKA_RESULTS), TableRow("Real images", (94.18, 76.86, 94.84, 97.12, 87.65), outliers="real")],
    ),
    "table6": Table(
        "Table 6. The case study, with plankton as the positives",
        [
            TableRow("VGG-11", (95.42, 68.15, 92.93, 78.63), loss="ce", is_binary_baseline=True),
            TableRow("CKA", (96.08, 72.73, 88.89, 80.00)),
        ],
        columns=CASE_STUDY_COLUMNS,
        summary_measure="case_f1",
    ),
}
