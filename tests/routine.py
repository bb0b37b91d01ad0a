"""Run every command that needs no training on a trained workspace. The outputs must be equal on every install."""

import json
import re

import httpx
import pandas as pd
from helpers import (
    draw_classes,
    draw_image,
    encode_image,
    read_csv,
    run_in_background,
    run_program,
    write_files,
    write_zip,
)
from instruments import make_flowcam_run, make_ifcb_bin
from up import PIPED_OUTPUT

from planktosift.config.params_file import set_params

# The last character is not in Windows's default code page.
NEW_CLASS = "Écaille 海"


def populate_workspace(root):
    """Write a source of each format, with enough objects for `classify` to start its worker pool."""
    images = [draw_image(seed) for seed in range(40)]
    draw_classes(root / "inbox", {f"{NEW_CLASS}/net": ("three_horns", 20)}, seed=3)
    write_files(root / "inbox/bins", make_ifcb_bin(images[:20]))
    write_files(root / "inbox/flowcam", make_flowcam_run()[1])
    write_zip(
        root / "inbox/haul.zip", {f"haul/{index}.jpg": encode_image(images[index], "JPEG") for index in range(20, 40)}
    )
    write_files(root / "large", make_ifcb_bin(images * 150, "D20240301T000000_IFCB001"))
    answers = "".join(f"{NEW_CLASS}/net/3-{index}.png,{NEW_CLASS}\n" for index in range(5))
    write_files(root, {"answers.csv": f"id,label\n{answers}"})
    set_params(root / "params.yaml", ["watch.sources=inbox", "watch.settle_seconds=0"])


def run_routine(planktosift, root, **options):
    """Return the outputs by command name. `planktosift` is the program's argv prefix; `options` go to subprocess."""

    def run_command(*arguments):
        return run_program(*planktosift, *arguments, cwd=root, errors="replace", **options).stdout

    run_command("inspect", "inbox")
    outputs = {"inspect": json.loads(run_command("inspect", "inbox", "--json"))}
    run_command("classify", "inbox", "large", "--out", "predictions.csv")
    outputs["classify"] = read_csv(root / "predictions.csv")
    run_command("watch")
    run_command("ask", "inbox", "--budget", 20, "--out", "asked.csv")
    outputs["ask"] = len(read_csv(root / "asked.csv"))
    run_command("label", "answers.csv", "--source", "inbox", "--who", "test")
    with run_in_background(*planktosift, "review", "--port", 0, cwd=root, **PIPED_OUTPUT, **options) as server:
        base_url = re.search(r"http://[\d.:]+", server.stdout.readline())[0]
        with httpx.Client(base_url=base_url, trust_env=False, timeout=120) as client:
            view = client.post("/api/review", json={"who": "test"}).raise_for_status().json()
            digest = view["images"][0]["digest"]
            assert client.get(f"/api/pictures/{digest}").content.startswith(b"\x89PNG")
            answer = {"digests": [digest], "label": "seen", "new": "taxon", "seen": view["seen"], "action": "0" * 32}
            client.post("/api/answers", json=answer | {"who": "test"}).raise_for_status()
            outputs["review"] = view["waiting"], client.get("/api/progress").json()["waiting"]
            script_urls = re.findall(r'<script[^>]* src="(.*?)"', client.get("/").text)
            assert script_urls and all("javascript" in client.get(url).headers["content-type"] for url in script_urls)
            # These commands write files while the server has the workspace open.
            run_command("watch")
            run_command("report")
            assert client.get("/reports/counts").is_success
            run_command("report")
    # Parse empty cells as NaN, so that their columns stay numeric.
    counts_path = root / "reports/counts/counts.csv"
    outputs["report"] = pd.read_csv(counts_path, dtype={"label": str}, keep_default_na=False, na_values=[""])
    return outputs


def assert_same_outputs(actual, expected):
    for name, value in expected.items():
        if isinstance(value, pd.DataFrame):
            pd.testing.assert_frame_equal(actual[name], value, rtol=1e-3, atol=1e-3, obj=name)
        else:
            assert actual[name] == value, (name, actual[name], value)
