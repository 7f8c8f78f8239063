"""What the user sees."""

import io
import json
import os
import pty
import re
import subprocess
import sys

import h5py
import pytest

import hpcnn
from hpcnn.cli import main
from hpcnn.dmc.settings import DmcInput
from hpcnn.runtime import progress
from tests.jobs import ROOT, finish


def test_json_is_alone_on_stdout_and_show_agrees(job, capsys):
    done = job.set(steps=1500).command("--json", ranks=2)
    printed = json.loads(done.stdout)
    assert "on the CPU with 2 ranks" in done.stderr
    assert printed["complete"] and printed["converged"] and printed["propagation_seconds"] > 0
    with h5py.File(job.output) as file:
        assert printed["walker_steps"] == 500 + file["trace/population"][0, :-1].sum()
    assert main(["show", str(job.output), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == printed
    main(["show", str(job.output)])
    assert re.search(r"Zero-point energy +4\d{3} \+/- \d\d cm-1\n", capsys.readouterr().out)


def test_json_is_not_spoilt_by_a_potential_that_prints(job):
    done = job.plug_in("print('hello')\nos.write(1, b'from C')\nreturn water(x)").command("--json")
    assert json.loads(done.stdout)["complete"] and "from C" in done.stderr and "read as hartree" in done.stderr


def test_full_log_does_not_lose_the_job(job):
    with open("/dev/full", "w") as full:
        done = job.command(stdout=full)
    assert "Traceback" not in done.stderr and hpcnn.read_result(job.output).complete


def test_potential_gets_its_own_folder_and_neighbours(job):
    (job.folder / "this.py").write_text("SCALE = 1.0")
    job.plug_in("import this\nreturn water(x) * this.SCALE * len(open('this.py').readlines())")
    assert job.command().returncode == 0


def test_show_names_a_wrong_file(job, capsys):
    for path, message in ((job.output, "no file"), (job.input, "damaged, or is not")):
        assert main(["show", str(path)]) == 2
        assert message in capsys.readouterr().err


def test_batch_log_has_plain_lines(job, monkeypatch):
    monkeypatch.setattr(progress, "_FIRST_LINE_SECONDS", 0.0)
    log = io.StringIO()
    job.set(steps=20000).run(log=log)
    assert re.search(r"\nstep [\d,]+ of 20,000  ZPE 4\d{3}\.\d cm-1  0:00:\d\d left\n", log.getvalue())
    assert "\x1b" not in log.getvalue() and "\r" not in log.getvalue()


@pytest.mark.parametrize("ranks", [0, 2])
def test_terminal_gets_a_bar(job, ranks):
    screen, terminal = pty.openpty()
    process = job.set(steps=3000).start(ranks=ranks, stdout=terminal, env={"TERM": "xterm", "COLUMNS": "100"})
    os.close(terminal)
    shown = b""
    with pytest.raises(OSError), open(screen, "rb", buffering=0) as reader:
        while True:
            shown += reader.read(4096)
    assert finish(process).returncode == 0
    assert re.search(r"━.*ZPE 4\d{3}\.\d cm-1.*left", shown.decode()) and b"Zero-point energy" in shown


def test_broken_mpi_stops_only_what_needs_it(job):
    (job.folder / "mpi4py.py").write_text("raise ImportError('libmpi.so: cannot open shared object file')")
    broken = {"PYTHONPATH": str(job.folder)}
    assert job.command("--help", env=broken).returncode == 0
    assert job.command(env=broken).returncode == 0
    subprocess.run([sys.executable, "-m", "hpcnn", "show", job.output], env=os.environ | broken, check=True)
    launched = job.command(env=broken | {"PMI_SIZE": "2"})
    assert launched.returncode == 2 and "mpich" in launched.stderr


def test_slow_libraries_load_only_when_needed(job, python):
    job.set("potential", name="nn-ps-h2o").run()
    loaded = "print(*sorted({'torch', 'numba', 'mpi4py', 'numpy'} & set(sys.modules)))"
    assert python(f"import sys, hpcnn.cli; {loaded}").split() == []
    assert python(f"import sys, hpcnn; hpcnn.read_result({str(job.output)!r}); {loaded}").split() == ["numpy"]
    assert "torch" not in python(f"import sys, hpcnn; hpcnn.run_dmc({str(job.input)!r}, overwrite=True); {loaded}")


def test_output_file_describes_itself_and_is_documented(job):
    job.set(snapshots={"every": 50, "descendant_steps": 10}, seed=None).run()
    manual = (ROOT / "docs" / "files.md").read_text()
    with h5py.File(job.output) as file:
        assert dict(file.attrs) == {"format": "hpcnn.dmc", "format_version": 2, "hpcnn_version": hpcnn.__version__}
        assert file["input"].attrs["text"] == job.input.read_text()
        assert json.loads(file["input"].attrs["resolved"])["dmc"]["seed"] == file["results"].attrs["seed"]
        assert file["trace/reference_energy"].attrs["unit"] == "hartree"
        assert file["snapshots/50/coordinates"].attrs["unit"] == "bohr"
        names = []
        file.visit(names.append)
    assert [name for name in names if not name[-1].isdigit() and name.rpartition("/")[2] not in manual] == []


def test_every_key_and_result_is_documented(job):
    def keys(kind):
        for field, annotation in kind.__annotations__.items():
            yield field
            for inner in (annotation, *getattr(annotation, "__args__", ())):
                if hasattr(inner, "__struct_fields__"):
                    yield from keys(inner)

    manual = "".join((ROOT / "docs" / f"{page}.md").read_text() for page in ("input", "modes"))
    assert [key for key in keys(DmcInput) if not re.search(rf"[`.\[]{key}[`\]]", manual)] == []
    manual = (ROOT / "docs" / "running.md").read_text()
    assert [key for key in job.run().__struct_fields__ if f"`{key}`" not in manual] == []
