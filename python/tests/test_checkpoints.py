"""Files, the command, and calls from threads and other processes."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import narrowcast
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

WEIGHT = np.random.default_rng(2).standard_normal((1024, 1024), np.float32)
COMMAND = Path(sys.executable).with_name("narrowcast")


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "in.safetensors"
    save_file({"a.proj.weight": WEIGHT, "b.proj.weight": WEIGHT[:64]}, path)
    return path


@pytest.fixture
def long_file(tmp_path):
    """A sparse file of zeros, which takes seconds to convert and no room to keep."""
    path = tmp_path / "zeros.raw"
    with path.open("wb") as file:
        file.truncate(1 << 34)
    return path


def test_converting_inspecting_and_comparing_agree(model):
    output = model.with_name("out.safetensors")
    report = narrowcast.convert_checkpoint(
        model, output, to="fp8-row", overrides={"b.*": np.float16}
    )
    assert [tensor["to"] for tensor in report["tensors"]] == ["fp8-row", "float16"]
    error = np.linalg.norm(narrowcast.fake_quantize(WEIGHT, "fp8-row") - WEIGHT) / np.linalg.norm(
        WEIGHT
    )
    compared = narrowcast.compare(model, output, include="a.*")
    inspected = narrowcast.inspect(model, to=["fp8-row"], exclude=["b.*"])
    for found in [report["tensors"][0], compared["total"], inspected["total"]["targets"][0]]:
        assert found["relative_rms_error"] == pytest.approx(error, rel=1e-4)


def test_a_name_may_look_like_a_flag(model, monkeypatch):
    monkeypatch.chdir(model.parent)
    narrowcast.convert_checkpoint(model, "--é.safetensors", "fp16")
    assert np.array_equal(load_file("--é.safetensors")["a.proj.weight"], WEIGHT.astype("f2"))


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"src": "missing.safetensors"}, FileNotFoundError, "missing"),
        ({"src": "missing", "seed": np.int64(1)}, FileNotFoundError, "missing"),
        ({"dst": "taken.safetensors"}, ValueError, "force=True"),
        ({"to": "bf17"}, ValueError, "did you mean"),
        ({"include": "c.*"}, ValueError, r"include='c\.\*' matches no tensor"),
        ({"block": "1x64"}, ValueError, "block and scale_rule refine a scheme"),
        ({"search": False, "importance": "i.safetensors"}, ValueError, "search=False"),
        ({"device": "no such card"}, RuntimeError, "no such card"),
    ],
)
def test_errors_are_worded_for_python(model, monkeypatch, options, kind, words):
    monkeypatch.chdir(model.parent)
    Path("taken.safetensors").write_bytes(b"mine")
    with pytest.raises(kind, match=words) as raised:
        narrowcast.convert_checkpoint(
            **{"src": model, "dst": "out.safetensors", "to": "bf16"} | options
        )
    # The one flag that may show is that of the hub's download command.
    assert "--" not in str(raised.value).replace("--local-dir", "")
    assert sorted(os.listdir()) == ["in.safetensors", "taken.safetensors"]


def test_ctrl_c_stops_a_conversion_and_leaves_no_file(long_file):
    # A shell starts a background job with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    # That this runs at all shows that the conversion has released the GIL.
    def interrupt(done, total):
        assert done < total == 1 << 32
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        narrowcast.convert_checkpoint(
            long_file, long_file.with_name("out.raw"), "bf16", source="f32", progress=interrupt
        )
    assert os.listdir(long_file.parent) == [long_file.name]


def test_a_notebook_gets_a_bar_and_a_pipe_does_not(long_file, monkeypatch, capsys):
    os.truncate(long_file, 1 << 30)
    narrowcast.inspect(long_file, "e4m3fn", source="f32")
    assert capsys.readouterr().err == ""
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    narrowcast.inspect(long_file, "e4m3fn", source="f32")
    assert "%" in capsys.readouterr().err


def test_the_command_is_installed(model):
    printed = subprocess.run([COMMAND, "inspect", model, "--json"], capture_output=True, check=True)
    assert json.loads(printed.stdout) == narrowcast.inspect(model)
    assert subprocess.run([COMMAND, "convert"], capture_output=True, check=False).returncode == 2


def checksum(seed):
    return int(
        narrowcast.convert(WEIGHT, "e4m3fn", rounding="stochastic", seed=seed).view("u1").sum()
    )


def test_many_threads_get_their_own_answers():
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(checksum, range(64))) == [checksum(seed) for seed in range(64)]


def after_fork(model):
    with pytest.raises(RuntimeError, match="spawn"):
        narrowcast.convert(1.0, "bf16", device="gpu")
    return checksum(0), narrowcast.inspect(model, "fp8-block")


def test_a_forked_child_does_not_wait_for_its_parents_threads(model):
    expected = checksum(0), narrowcast.inspect(model, "fp8-block")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(after_fork, [model]).get(timeout=60) == expected
