"""Count the injected label errors that `planktosift taxa check` finds, in a copy of a trained workspace.

usage: python benchmarks/wrong_labels.py WORKSPACE [FRACTION]

That fraction of the library's images (by default 0.02) get the label of another image, drawn at random.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd

from planktosift.config.params_file import read_params
from planktosift.pipeline.label_check import find_label_issues
from planktosift.statistics.split import SPLITS
from planktosift.training_data.library import get_label_issues_path
from planktosift.workspace.layout import Workspace

with tempfile.TemporaryDirectory() as temporary_directory:
    workspace = Workspace(
        shutil.copytree(sys.argv[1], Path(temporary_directory, "w"), ignore=shutil.ignore_patterns("cache", "log.db"))
    )
    roles = pd.read_parquet(workspace.roles)
    shuffled_rows = roles[roles.role.isin(SPLITS)].sample(frac=float([*sys.argv, 0.02][2]), random_state=0)
    roles.loc[shuffled_rows.index, "label"] = shuffled_rows.label.sample(frac=1, random_state=1).to_numpy()
    injected_digests = shuffled_rows.digest[shuffled_rows.label != roles.label[shuffled_rows.index]]
    workspace.roles.unlink()
    roles.to_parquet(workspace.roles)
    print(find_label_issues(workspace, read_params(workspace.params)))
    is_injected = pd.read_csv(get_label_issues_path(workspace)).digest.isin(injected_digests)
    injected_count = len(injected_digests)
    print(f"{is_injected.sum():,} of {injected_count:,} injected errors are among {len(is_injected):,} flagged labels.")
    print(f"Of the first {injected_count:,} flagged labels, {is_injected[:injected_count].sum():,} are injected.")
