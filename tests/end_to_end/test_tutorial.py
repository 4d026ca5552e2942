"""docs/tutorial.md, run exactly as it is printed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

pytestmark = pytest.mark.xdist_group("ray")
PAGE = Path(__file__).parents[2] / "docs/tutorial.md"


def test_the_tutorial():
    path, outputs = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", []
    for kind, block in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        if kind == "sh":
            run = subprocess.run(
                ["bash", "-ec", block],
                env=os.environ | {"PATH": path},
                capture_output=True,
                text=True,
            )
            assert run.returncode == 0, run.stdout + run.stderr
            outputs.append(run.stdout)
        elif kind == "text":
            assert set(block.splitlines()) <= set(map(str.rstrip, outputs[-1].splitlines()))
        else:
            Path(block.splitlines()[0].removeprefix("# ")).write_text(block)

    *_, launched, predicted, from_python = outputs
    results = pd.read_csv("sweeps/study/results.csv")
    auroc = results.query("split == 'test' and slice == 'all' and metric == 'auroc'")
    means = auroc.groupby("model")["value"].mean()
    assert means["Replies"] > 0.7 > means["edgebank"]
    assert f"{means['Replies']:.4f}" in launched
    assert f"{means['Replies']:.6f}" in from_python
    assert len(list(Path("sweeps/study/trials").iterdir())) == 7
    assert re.search(r"ann0 +1 +zoe ", predicted)
    assert len(pd.read_csv("partners.csv")) == 3 * 40
    assert Path("sweeps/study/report.html").exists()
    assert len(Path("my_models.py").read_text().splitlines()) <= 30
