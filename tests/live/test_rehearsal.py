"""The rehearsal's PTX through ptxas and the simulator, and its flow on the model."""

import json
import subprocess
import sys
import tarfile

import pytest
import stage
from stage.build import load
from stage.case import OUT, Launch, pack, words
from stage.core_writer import CoreWriter
from stage.gpus import GPUS
from stage.simulator.machine import Machine
from toolchain import COMPILER_BIN, hangscope, hangscope_json

from hangscope._live.rehearsal import hang

RIGHT = " ".join(map(str, hang.RIGHT_RESULT))


def hung_machine(folder, sm):
    cubin = folder / f"rehearsal.sm_{sm}.cubin"
    subprocess.run([COMPILER_BIN / "ptxas", f"-arch=sm_{sm}", hang.PTX, "-o", cubin], check=True)
    launch = Launch(hang.KERNEL, hang.BLOCKS, hang.THREADS, pack(OUT, 20))
    module = load(cubin, 0)
    machine = Machine(GPUS[sm], [module], [launch], {OUT: bytes(64), **module.data}, patience=20)
    assert machine.run() and len(machine.ctas) == hang.BLOCKS
    (folder / "core").write_bytes(CoreWriter(machine, has_memory=True).write())
    return machine


@pytest.mark.parametrize("sm", GPUS)
def test_the_kernel_loses_increments_and_finishes_once_released(sm, tmp_path):
    machine = hung_machine(tmp_path, sm)
    [module] = machine.modules
    assert any("BRX" in str(instruction) for instruction in module.code.values())
    [finding] = hangscope_json("analyze", tmp_path / "core")["findings"]
    [counter] = module.data
    assert finding["cause"] == "lost-increment"
    assert [(wait["address"], wait["observed"], wait["expected"]) for wait in finding["waits"]] == [
        (hex(counter), 1, hang.BLOCKS)
    ] * hang.BLOCKS
    machine.memory.place(counter).write(hang.BLOCKS)
    assert machine.run() and not machine.ctas
    assert machine.memory.allocations[OUT].startswith(words(*hang.RIGHT_RESULT))


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rehearsal")
    hung_machine(folder, 90)
    return str(folder / "core")


def rehearse(trial, core, *words, **variables):
    trial.variables |= {"LD_LIBRARY_PATH": str(trial.built), "STAGED_CORES": core, "STAND_IN_RESULT": RIGHT} | variables
    status = trial.start_hangscope("doctor", "--rehearse", *words).wait()
    assert "Traceback" not in trial.text("errors")
    return status, trial.text("output")


def test_a_rehearsal_passes_and_keeps_a_record(trial, staged):
    status, text = rehearse(trial, staged, "-o", "record.tar.gz")
    assert status == 0, text + trial.text("errors")
    assert "rehearsal passed" in text and "paused for" in text and "Model GPU" in text
    assert f"cuda-gdb   {trial.built.name[:4]}" in text
    with tarfile.open(trial.folder / "record.tar.gz") as record:
        kept = b"".join(record.extractfile(member).read() for member in record if member.isfile())
    assert b"rehearsal passed" in kept and b"cudbgApiDetach" in kept
    assert hangscope_json("analyze", trial.folder / "record.tar.gz")["findings"][0]["cause"] == "lost-increment"


@pytest.mark.parametrize(
    ("variables", "failed"),
    [
        ({"STAND_IN_RESULT": "8 12 20 0"}, "release"),
        ({"ATTACH_ERROR": "10"}, "capture"),
        ({"STAGED_CORES": "early-exit"}, "finding"),
    ],
)
def test_each_step_can_fail(trial_on, staged, variables, failed):
    variables = {name: str(stage.core(value, 90)) if "CORES" in name else value for name, value in variables.items()}
    status, text = rehearse(trial_on(), staged, "--json", "-o", "record.tar.gz", **variables)
    document = json.loads(text)
    assert (status, document["passed"]) == (1, False)
    assert [step["name"] for step in document["steps"] if not step["passed"]] == [failed]


def test_the_hang_ends_when_hangscope_is_gone(trial_on):
    trial = trial_on()
    variables = trial.variables | {"LD_LIBRARY_PATH": str(trial.built), "STAND_IN_RESULT": RIGHT}
    output = subprocess.check_output([sys.executable, hang.__file__], env=variables, stdin=subprocess.DEVNULL)
    assert json.loads(output.splitlines()[-1]) == {"result": hang.RIGHT_RESULT}


def test_without_a_gpu_it_says_so_in_one_line(trial_on):
    trial = trial_on(STAND_IN_NO_DEVICE="1")
    result = hangscope("doctor", "--rehearse", env=trial.variables | {"LD_LIBRARY_PATH": str(trial.built)})
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == "hangscope: there is no GPU to rehearse on: the NVIDIA driver sees none\n"
