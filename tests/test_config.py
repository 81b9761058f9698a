"""The config, stored files, and the shape of the package."""

import hashlib
import os
import subprocess
import sys
import time

import numpy as np
import pytest

from benchmarks.common import ROOT
from shardwise import InputError, ShardwiseError
from shardwise.io import storage
from shardwise.io.config.loading import load_config
from shardwise.io.config.reference import reference_tables

GOOD = "output: out\nmodel: m.py:model\ndata: rows.csv\n"


def load(folder, text, encoding="utf-8"):
    for name in ("m.py", "rows.csv"):
        (folder / name).touch()
    (folder / "config.yaml").write_text(text, encoding)
    return load_config(folder / "config.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD + "shard: 4", "unknown key 'shard'. Did you mean 'shards'"),
        (
            GOOD + "sampling: {warm_up: 4}",
            "`sampling`: unknown key 'warm_up'. Did you mean 'warmup'",
        ),
        (GOOD + "shards: 0", "`shards`: must be greater than or equal to 1, not 0"),
        (GOOD + "shards: 2001", "`shards`: must be less than or equal to 2000"),
        (GOOD + "shards: yes", "`shards`: must be a whole number"),
        (GOOD + "seed: 1\nseed: 2", "line 5.*'seed' appears twice"),
        (GOOD + "\tseed: 1", "line 4: not valid YAML"),
        (GOOD + "cluster: {account: 'a; rm x'}", "`cluster.account`"),
        (GOOD + "population: m.py:model", "`population` needs `mode: each`"),
        (GOOD.replace("output: out\n", ""), "`output` is required"),
        (GOOD.replace("out\n", "m.py/out\n"), "m.py is a file"),
        (GOOD.replace("rows.csv", "absent.csv"), "`data`: .*absent.csv does not exist"),
        (GOOD.replace("rows.csv", "'*.tsv'"), "`data`: no file matches"),
        (GOOD.replace("rows.csv", "$UNSET_FOR_TEST/rows.csv"), "UNSET_FOR_TEST is not set"),
        (GOOD.replace(":model", ""), "`model`: write 'm.py' as `file.py:function`"),
        ("output: out\ngw: {simulate: {}}\npriors: {alpha: {uniform: [3, 1]}}", "priors.alpha"),
        (GOOD + "cluster: {minutes: 2:00:00}", "`cluster.minutes`: must be a valid integer"),
        (GOOD + "seed: 2024-02-30", "`seed`: must be a valid integer.*2024-02-30"),
        (GOOD + "seed: !!int x", "`seed`: must be a valid integer"),
        (GOOD + "seed: !!binary eA==", "line 4: not valid YAML"),
        (GOOD + r'group_by: "\UFFFFFFFF"', "Use single quotes"),
        (GOOD + "cluster: {gpus: 1, gpus: 2}", "line 4.*'gpus' appears twice"),
        (GOOD + "seed: &a [*a]", "line 4: an alias holds itself"),
        pytest.param(GOOD + "seed: " + "9" * 5000, "`seed`: .{,200}$", id="digits"),
        pytest.param(GOOD + "seed: " + "[" * 100_000, "line 4: nested more than 32", id="deep"),
        pytest.param(
            "a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000)),
            "line 32: nested more than 32",
            id="deep by aliases",
        ),
        pytest.param(
            "a0: &a0 {a: 1}\n"
            + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n},' * 10}]}}\n" for n in range(12)),
            "aliases written out.*1 MiB",
            id="wide by merges",
        ),
        pytest.param(
            f"a: &a {'x' * 10_000}\nb: [{'*a,' * 200}]", "aliases written out", id="long by aliases"
        ),
        (GOOD.replace(": out", ":\xa0out"), "line 1: a no-break space"),
        (GOOD + "cluster:\n\xa0\xa0gpus: 1", r"unknown key '.xa0.xa0gpus'"),
        (GOOD.replace("out\n", '"a\\0"\n'), "`output`: .*null"),
        pytest.param(GOOD.replace("rows", "x" * 300), "`data`: .*too long", id="long path"),
        pytest.param(
            "output: out\ngw: {simulate: {}}\nanalyses:"
            + "".join(f"\n a{n}:" for n in range(1001)),
            "more than 1,000 `analyses`",
            id="many analyses",
        ),
        ("- a list", "expected `key: value` lines"),
    ],
)
def test_mistakes_name_the_file_and_key(text, message, tmp_path):
    with pytest.raises(InputError, match=f"config.yaml.*{message}"):
        load(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_paths_numbers_and_encodings(encoding, tmp_path, monkeypatch):
    monkeypatch.setenv("WHERE", str(tmp_path))
    text = GOOD.replace("rows.csv", "${WHERE}/rows.csv") + "target_ess: 2e4  # größer\nshards:\n"
    config = load(tmp_path, text, encoding)
    assert (config.output, config.data) == (str(tmp_path / "out"), [str(tmp_path / "rows.csv")])
    assert (config.target_ess, config.shards) == (20_000, None)


@pytest.mark.parametrize(
    "word", ["012345", "1.10", "1_000", "0x1F", "1e3", "no", "ON", "12:30", "2024-02-30", "+7"]
)
def test_identifiers_stay_as_typed(word, tmp_path):
    (tmp_path / word).touch()
    text = f"""
        output: out
        model: m.py:model
        data: [{word}]
        group_by: {word}
        arguments: {{{word}: {word}, b: {{columns: [{word}]}}}}
        cluster: {{account: {word}, partition: {word}}}
    """
    config = load(tmp_path, text)
    assert config.data == [str(tmp_path / word)]
    names = [config.group_by, config.cluster.account, config.cluster.partition]
    names += [config.arguments[word].column, *config.arguments["b"].columns]
    assert [(type(name), name) for name in names] == [(str, word)] * 5


def test_labels_and_the_names_of_analyses_stay_as_typed(tmp_path):
    text = """
        output: 2024-02-30
        gw: {events: rows.csv, injections: rows.csv, exclude: 150914_095045}
        analyses: {010: {gw: {labels: [1.10, off]}, seed: 010}, no: }
    """
    members = load(tmp_path, text).members()
    assert list(members) == ["010", "no"]
    assert members["010"].output == str(tmp_path / "2024-02-30/010")
    assert (members["010"].gw.labels, members["010"].seed) == (["1.10", "off"], 10)
    assert members["no"].gw.exclude == ["150914_095045"]


def test_constants_are_numbers_and_aliases_and_merges_work(tmp_path):
    text = """arguments:
        a: &a {value: [1, 010, 08, 1e-3, 1_000, no, -.inf, '7', 2024-01-31]}
        b: &b {<<: *a, value: 2}
        c: {<<: *b}
        n: {rows: yes}
    """
    arguments = load(tmp_path, GOOD + text).arguments
    assert arguments["a"].value == [1, 10, 8, 0.001, 1000, False, -np.inf, "7", "2024-01-31"]
    assert (arguments["c"].value, arguments["n"].rows) == (2, True)


def test_data_may_be_a_folder(tmp_path):
    (tmp_path / "parts").mkdir()
    assert load(tmp_path, GOOD.replace("rows.csv", "parts")).data == [str(tmp_path / "parts")]


def test_the_manual_lists_every_key():
    assert reference_tables() in (ROOT / "docs/config.md").read_text()


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    path = tmp_path / "a.npz"
    storage.save(path, {"x": np.arange(3)}, {})
    with pytest.raises(ValueError, match="pickle"):
        storage.save(path, {"x": np.array([object()])}, {})
    assert storage.load(path)[0]["x"].tolist() == [0, 1, 2]
    assert list(tmp_path.iterdir()) == [path]


def test_damaged_and_newer_files_are_told_apart(tmp_path):
    path = tmp_path / "a.npz"
    storage.save(path, {"x": np.zeros(1000)}, {"format_version": 99})
    with pytest.raises(ShardwiseError, match="Upgrade"):
        storage.load(path)
    storage.save(path, {"x": np.zeros(1000)}, {})
    path.write_bytes(path.read_bytes().replace(bytes(64), b"\1" * 64, 1))
    for read in (storage.load, storage.verify):
        with pytest.raises(ShardwiseError, match="damaged"):
            read(path)


def test_a_remembered_hash_sees_an_edit_that_keeps_the_size_and_the_date(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_SETTLED_SECONDS", 0.02)
    path, found = tmp_path / "rows.csv", []
    for content in (b"1", b"2"):
        path.write_bytes(content)
        os.utime(path, (0, 0))
        time.sleep(0.03)
        found += [storage.file_hash(path), storage.file_hash(path)]
    assert found == [hashlib.sha256(one).hexdigest() for one in (b"1", b"1", b"2", b"2")]


def test_numpyro_stays_whole_when_arviz_was_imported_first():
    script = """
import arviz, numpy, shardwise
shardwise.combine([{"x": numpy.arange(5.0)}])
import numpyro
numpyro.factor("x", 0.0)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
