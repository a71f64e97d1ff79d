"""Whatever is written is whole, is text where it should be, and can pass between processes."""

import gzip
import os
import pickle
import resource
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import program

import suffice as sf

rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"g": rng.choice(["Ωv", "=1+1"], 20_000), "x": rng.normal(size=20_000)})
TABLE["y"] = rng.poisson(2, len(TABLE))
VALUES = "--family", "poisson", "--value", "Intercept=0", "--value", "x=0"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_parquet("rows.parquet")


def run(*words, **options):
    # Python would leave its own cached files cut short.
    settings = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONIOENCODING": "cp1252"}
    command = [sys.executable, "-m", "suffice", *words]
    return subprocess.run(command, capture_output=True, env=settings, check=False, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        ("fit", "y ~ g", "rows.parquet", "-o", "out/fit.nc"),
        ("collapse", "y ~ x", "rows.parquet", "--family", "poisson", "-o", "out/cells.parquet"),
        ("stan", "y ~ x", "rows.parquet", "--family", "poisson", "-o", "out/model.stan"),
        ("simulate", "y ~ x", "rows.parquet", *VALUES, "-o", "out/drawn.csv"),
        ("simulate", "y ~ x", "rows.parquet", *VALUES, "-o", "out/drawn.parquet"),
    ],
    ids=lambda words: words[-1],
)
def test_a_full_disk_is_an_error_that_leaves_no_file(words, tmp_path):
    def capped():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    (tmp_path / "out").mkdir()
    done = run(*words, preexec_fn=capped)
    assert (done.returncode, list((tmp_path / "out").iterdir())) == (1, [])
    assert done.stderr.startswith(b"Error: cannot write") and done.stderr.count(b"\n") == 1


@pytest.mark.slow
def test_redirected_output_is_utf8_whatever_the_locale():
    printed = run("sql", "y ~ 1", "rows.parquet", "--where", 'g == "Ωv"').stdout
    assert "'Ωv'" in printed.decode() and b"\r" not in printed


def test_simulate_leaves_the_other_columns_as_they_were(command, tmp_path):
    others = {
        "id": [1234567890123456789, None, 1234567890123456790],
        "tags": [["a"], [], None],
        "t": pa.array([0, 1, None], pa.timestamp("ns", "Asia/Tokyo")),
        "share": np.float32([0.1, 0.2, 0.3]),
        "x": [1, 2, 3],
    }
    pq.write_table(table := pa.table(others), "in.parquet")
    assert command("simulate", "y ~ x", "in.parquet", *VALUES, "-o", "out.parquet") == (0, "")
    assert pq.read_table("out.parquet").drop_columns("y") == pq.read_table("in.parquet")
    frame = sf.simulate("y ~ x", "in.parquet", {"Intercept": 0, "x": 0}, family="poisson")
    assert pa.array(frame["id"]).to_pylist() == table["id"].to_pylist()

    lines = ["code,price,day,x", "007,1.50,31.01.2024,1", "-a,2.00,01.02.2024,2"]
    (tmp_path / "in.csv").write_text("\n".join(lines))
    assert command("simulate", "y ~ x", "in.csv", *VALUES, "-o", "out.csv.gz") == (0, "")
    written = gzip.decompress((tmp_path / "out.csv.gz").read_bytes()).decode().splitlines()
    assert [line.rsplit(",", 1)[0] for line in written] == lines


@pytest.mark.parametrize("name", ["out.parquet", "out.pq", "out.PARQ"])
def test_simulate_types_the_columns_under_every_name_for_parquet(command, tmp_path, name):
    (tmp_path / "in.csv").write_text("price,x\n1.50,1\n2.00,2")
    assert command("simulate", "y ~ x", "in.csv", *VALUES, "-o", name) == (0, "")
    assert pq.read_table(name)["price"].to_pylist() == [1.5, 2.0]


def test_no_label_becomes_a_formula(command):
    labels = ["=1+1", "@a", "+SUM(A1)", "-1+2", "-1.5", "-", "a=b"]
    pq.write_table(pa.table({"=g": labels, "x": range(7)}), "in.parquet")
    lines = command("simulate", "y ~ x", "in.parquet", *VALUES)[1].splitlines()
    expected = ["'=g", "'=1+1", "'@a", "'+SUM(A1)", "'-1+2", "-1.5", "-", "a=b"]
    assert [line.split(",")[0] for line in lines] == expected
    sf.fit("y ~ `=x`", TABLE.rename(columns={"x": "=x"}), seed=1).save("fit.nc")
    assert "\n'=x," in command("summary", "fit.nc", "--csv")[1]


def test_models_cells_and_fits_can_be_pickled():
    def copy(value):
        return pickle.loads(pickle.dumps(value))

    steps = "sample a <- Normal(loc=0, scale=1)", "observe y : Row <- Poisson(rate=exp(a * x))"
    for model in sf.formula("y ~ (1 | g)", "negbinomial", shape="~ g"), sf.program(program(*steps)):
        fit = sf.fit(copy(model), "rows.parquet", where="x < 2", seed=1, draws=100)
        again = copy(copy(fit))
        assert again.predict(TABLE[:3]).equals(fit.predict(TABLE[:3]))
        assert again.loo().elpd == pytest.approx(fit.loo().elpd)
        assert copy(fit.cells).headline() == fit.cells.headline()
    cells = copy(sf.collapse("y ~ g", TABLE, "x < 0"))
    assert (cells + copy(sf.collapse("y ~ g", TABLE, "x >= 0"))).rows == len(TABLE)


def test_a_saved_fit_keeps_ids_totals_and_validates(command, rng):
    t = pd.DataFrame({"id": [f"{k:04}" for k in range(300)], "g": rng.choice(["a", "b", "c"], 300)})
    t["note"], t["y"] = "=1+1", rng.poisson(3, 300)
    t[:200].to_csv("old.csv", index=False)
    t[200:].assign(y=lambda t: t["y"].mask(t.index == 200)).to_csv("new.csv", index=False)
    fit = sf.fit("y ~ (1 | g)", "old.csv", family="poisson", chains=1, draws=200, seed=1)
    fit.save("fit.nc")
    rates = np.exp(fit.idata["posterior"]["Intercept"].values)
    _, text = command(
        "predict", "fit.nc", "new.csv", "--keep", "id", "--keep", "note", "--no-groups"
    )
    assert text.startswith("id,note,mean,sd,lower,upper\n0200,'=1+1,")
    assert float(text.splitlines()[1].split(",")[2]) == pytest.approx(rates.mean())
    assert command("total", "fit.nc", "new.csv", "--by", "g", "-o", "totals.csv") == (0, "")
    expected = fit.predict(t[200:])["mean"].groupby(t["g"]).sum()
    assert pd.read_csv("totals.csv", index_col="g")["mean"].tolist() == pytest.approx(
        expected.tolist()
    )
    status, text = command("validate", "fit.nc", "new.csv")
    assert (
        status == 0
        and f"elpd {fit.validate(t[201:]).elpd:.1f}" in text
        and "leaves out 1 row" in text
    )


def test_merge_takes_a_batch_out(command, rng):
    for name, size in ("a", 50), ("b", 70):
        sf.collapse("y ~ 1", {"y": rng.normal(size=size)}).save(f"{name}.parquet")
    command("merge", "a.parquet", "b.parquet", "-o", "both.parquet")
    _, text = command("merge", "both.parquet", "--minus", "a.parquet", "-o", "both.parquet")
    assert text.startswith("70 rows")
    status, text = command("merge", "both.parquet", "--minus", "a.parquet", "-o", "both.parquet")
    assert status == 1 and "not among the batches" in text
