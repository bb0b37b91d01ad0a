"""Score the held-out images with the bundle, and write the metrics, plots and report."""

import copy

import numpy as np
import pandas as pd

from planktosift.config.params import Params
from planktosift.io.json_files import read_json, write_json
from planktosift.io.tables.writer import write_csv
from planktosift.labels.taxa import Taxa, read_taxa
from planktosift.model.bundle import Bundle, Classification, read_bundle
from planktosift.registry.prediction_cache import cache_predictions
from planktosift.reporting.evaluation.figures import draw_figures
from planktosift.reporting.evaluation.metrics import Evaluation
from planktosift.reporting.evaluation.page import render_report
from planktosift.statistics.split import HELD_OUT_ROLES
from planktosift.training_data.artifacts import PackedDataset, open_outputs
from planktosift.workspace.layout import Workspace


def run(workspace: Workspace, params: Params) -> None:
    bundle = read_bundle(workspace.bundle)
    table = pd.read_parquet(workspace.roles).rename(columns={"label": "truth"})
    held_out_rows = np.flatnonzero(table.role.isin(HELD_OUT_ROLES))
    chunks = [
        pd.DataFrame(bundle.classify(outputs)._asdict())
        for outputs in open_outputs(workspace).iter_chunks(held_out_rows)
    ]
    predictions = pd.concat(chunks) if chunks else pd.DataFrame(columns=list(Classification._fields))
    table = table.join(predictions.set_index(held_out_rows))
    cache_predictions(workspace, bundle, table.iloc[held_out_rows])
    if params.data.model:
        table, bundle = _apply_current_classes(table, bundle, read_taxa(workspace))
    evaluation = Evaluation(table, bundle)
    training_history = read_json(workspace.training)["history"]
    contents = read_json(workspace.contents)

    write_json(workspace.metrics, evaluation.metrics)
    class_table = evaluation.class_table.astype(object).where(evaluation.class_table.notna(), None)
    write_csv(workspace.class_table, class_table.columns, class_table.itertuples(index=False))
    write_json(workspace.plots / "training.json", training_history)
    figures = draw_figures(evaluation, training_history)
    workspace.figures.mkdir(exist_ok=True)
    for name, svg in figures.items():
        (workspace.figures / f"{name}.svg").write_bytes(svg)
    page = render_report(
        evaluation,
        figures,
        PackedDataset(workspace).images,
        credit=contents["credit"],
        notes=contents["notes"] + read_json(workspace.split_notes),
        skipped=contents["skipped"],
    )
    workspace.report.write_text(page, encoding="utf-8")


def _apply_current_classes(table: pd.DataFrame, bundle: Bundle, taxa: Taxa) -> tuple[pd.DataFrame, Bundle]:
    """Map `table` and `bundle` to the names and junk flags of taxa.csv, which an adopted model does not store."""
    is_junk_by_class = taxa.resolve_classes(bundle.is_junk_by_class)
    junk = [name for name, is_junk in is_junk_by_class.items() if is_junk]
    labels = table.label.map(taxa.get_current_name, na_action="ignore")
    verdicts = table.verdict.mask(table.verdict.isin(["taxon", "junk"]), np.where(labels.isin(junk), "junk", "taxon"))
    table = table.assign(truth=table.truth.map(taxa.get_current_name), label=labels, verdict=verdicts)
    return table, copy.replace(bundle, classes=list(is_junk_by_class), junk=junk)
