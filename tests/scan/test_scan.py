"""hangscope scan, on each kind of input."""

import os
import pty
import shutil
import subprocess

import pytest
import toolchain
from toolchain import hangscope, hangscope_json

from hangscope._cli.scan import _time_left
from hangscope._sass import nvdisasm

SOURCE = toolchain.ROOT / "tests/scan/program.cu"
BOTH = ("-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=[sm_90,compute_90]")
RACY, SAFE = "_Z4racyPii", "_Z4safePii"
# The shape of a loop pasted into a report: offsets by hand, gaps between them, remarks, and nothing after the branch.
EXCERPT = """The warp is here:
```
+4096 RED.E.ADD.STRONG.GPU [R8.64], R3 ; one arrival
+4160 YIELD
+4192 @P1 ATOMG.E.ADD.STRONG.GPU PT, R5, [R8.64], RZ
+4224 ISETP.NE.AND P1, PT, R5, c[0x0][0x170], PT
+4240 @P1 BRA 0x1040 ; and round again
```
"""


@pytest.fixture(scope="module")
def cubin():
    return toolchain.cubin(SOURCE, 80)


def places(document):
    return sorted((loop["kernel"], loop["offset"], loop["address"], loop["until"]) for loop in document["spin_loops"])


def test_cubin(cubin):
    document = hangscope_json("scan", cubin)
    assert [(kernel, *wait) for kernel, _, *wait in places(document)] == [
        (kernel, "c[0x0][0x160] + 4*blockIdx.y", "value >= c[0x0][0x168]") for kernel in (RACY, SAFE)
    ]
    assert [(race["kernel"], race["demangled"]) for race in document["races"]] == [(RACY, "racy(int*, int)")]
    assert (document["schema"], document["complete"], document["functions"]) == (1, True, 3)
    listing = subprocess.check_output([nvdisasm.executable(), "-c", cubin], text=True)
    for loop in document["spin_loops"]:
        assert "LDG.E.STRONG" in listing.split(f".text.{loop['kernel']}:")[1].split(f"/*{loop['offset']:04x}*/")[1][:50]


def test_exit_code_is_for_races_alone(cubin):
    assert hangscope("scan", cubin).returncode == 0
    flagged = hangscope("scan", cubin, "--exit-code")
    assert flagged.returncode == 3
    assert "Possible race in racy(int*, int)" in flagged.stdout
    assert hangscope("scan", cubin, "--exit-code", "--kernel", "safe(int*").returncode == 0


@pytest.mark.parametrize("tool", ["nvdisasm", "cuobjdump", "cuda-gdb"])
def test_listings_give_what_the_cubin_gives(cubin, tool, tmp_path):
    environment = os.environ | {"NVDISASM_PATH": str(toolchain.COMPILER_BIN)}
    command = [nvdisasm.executable()] if tool == "nvdisasm" else [toolchain.COMPILER_BIN / "cuobjdump", "-sass"]
    text = subprocess.check_output([*command, cubin], env=environment, text=True)
    if tool == "cuda-gdb":
        lines = []
        for line in map(str.strip, text.splitlines()):
            if line.startswith("Function : "):
                lines.append(f"Dump of assembler code for function {line[11:]}:")
            elif line.startswith("/*0"):
                offset = int(line[2:6], 16)
                lines.append(f"   {0x7FFF5E000000 + offset:#018x} <+{offset}>:\t{line[8:].partition(';')[0].strip()}")
        text = "\r\n".join(lines)
    assert places(hangscope_json("scan", "-", input=text)) == places(hangscope_json("scan", cubin))


@pytest.mark.parametrize("text", [EXCERPT, EXCERPT.replace("BRA 0x1040", "\x1b[32mBRA\x1b[m \x1b[34m0x1040\x1b[m")])
def test_excerpt_in_a_report(text):
    [loop] = hangscope_json("scan", "-", input=text)["spin_loops"]
    assert (loop["offset"], loop["address"], loop["awaited"]) == (4192, "R8", "c[0x0][0x170]")
    assert (loop["after_increment"], loop["resolved"]) == (4096, False)


@pytest.mark.parametrize(
    "flags",
    [
        ("-fatbin",),
        ("-fatbin", "-Xfatbin=-compress-all", "--compress-mode=speed"),
        ("-fatbin", "-Xfatbin=-compress-all", "--compress-mode=size"),
        ("-c", "-rdc=true"),
        ("-lib",),
        ("-shared", "-Xcompiler=-fPIC", "-cudart=none"),
        ("-cudart=shared",),
    ],
    ids=["plain", "lz4", "zstd", "object", "archive", "library", "executable"],
)
def test_containers(flags):
    document = hangscope_json("scan", toolchain.nvcc(SOURCE, *BOTH, *flags))
    found = sorted((loop["arch"], loop["kernel"]) for loop in document["spin_loops"])
    assert found == [(arch, kernel) for arch in ("sm_80", "sm_90") for kernel in (RACY, SAFE)]
    assert (len(document["races"]), document["complete"]) == (2, True)


def test_filters():
    path = toolchain.nvcc(SOURCE, *BOTH, "-fatbin")
    document = hangscope_json("scan", path, "--arch", "90", "--kernel", "safe")
    assert [(loop["arch"], loop["kernel"]) for loop in document["spin_loops"]] == [("sm_90", SAFE)]
    nothing = hangscope("scan", path, "--arch", "sm_75")
    assert (nothing.returncode, nothing.stdout) == (1, "")
    assert "matches the --arch" in nothing.stderr
    assert hangscope("scan", path, "--arch", "hopper").returncode == 2


def test_a_called_loop_is_listed_under_its_kernels_alone():
    document = hangscope_json("scan", toolchain.cubin(SOURCE, 90, "-G"))
    assert sorted(loop["kernel"] for loop in document["spin_loops"]) == [RACY, SAFE]
    for loop in document["spin_loops"]:
        assert "meet" in loop["function"]
        assert loop["lines"][0]["file"].endswith("program.cu")


def test_a_listing_without_call_targets_is_partial():
    command = [toolchain.COMPILER_BIN / "cuobjdump", "-sass", toolchain.cubin(SOURCE, 80, "-G")]
    text = subprocess.check_output(command, env=os.environ | {"NVDISASM_PATH": str(toolchain.COMPILER_BIN)}, text=True)
    assert {RACY, SAFE} <= {item["function"] for item in hangscope_json("scan", "-", input=text)["skipped"]}


def test_folder_names_what_it_cannot_read(cubin, tmp_path):
    for name, data in {
        "A/good.cubin": cubin.read_bytes(),
        "A/good.json": b"{}",
        "B/\x1b[2Jcut.cubin": cubin.read_bytes()[:999],
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    shutil.copy("/bin/true", tmp_path / "launcher.so")
    os.mkfifo(tmp_path / "pipe")
    document = hangscope_json("scan", tmp_path)
    assert (len(document["spin_loops"]), document["complete"]) == (2, False)
    assert [item["image"] for item in document["skipped"]] == ["\x1b[2Jcut.cubin"]
    text = hangscope("scan", tmp_path).stdout
    assert text.startswith("Partial scan")
    assert "\\x1b[2Jcut.cubin" in text
    assert "\x1b" not in text


def test_a_cut_fat_binary_is_partial(tmp_path):
    data = toolchain.nvcc(SOURCE, *BOTH, "-fatbin").read_bytes()
    (tmp_path / "cut").write_bytes(data[: data.rindex(b"\x7fELF") + 500])
    document = hangscope_json("scan", tmp_path / "cut")
    assert (document["images"], document["complete"]) == (1, False)
    assert "cut short" in document["skipped"][0]["reason"]


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda _: toolchain.nvcc(SOURCE, "-fatbin", "-gencode=arch=compute_80,code=compute_80"), "PTX"),
        (lambda _: "/bin/true", "no CUDA machine code"),
        (lambda _: SOURCE, "holds no SASS"),
        (lambda folder: folder, "no CUDA machine code"),
        (lambda folder: folder / "absent", "No such file"),
        (lambda _: "/dev/zero", "not a file"),
    ],
)
def test_nothing_to_scan_is_an_error(make, complaint, tmp_path):
    result = hangscope("scan", make(tmp_path), "--json")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert complaint in result.stderr


def test_nvdisasm_that_spins_on_line_information_is_run_without(tmp_path):
    stand_in = tmp_path / "nvdisasm"
    stand_in.write_text(
        f'#!/bin/sh\ncase "$*" in *line-info*) while :; do :; done;; esac\nexec {nvdisasm.executable()} "$@"\n'
    )
    stand_in.chmod(0o700)
    document = hangscope_json(
        "scan", toolchain.cubin(SOURCE, 80, "-lineinfo"), env=os.environ | {"HANGSCOPE_NVDISASM": str(stand_in)}
    )
    assert [loop["lines"] for loop in document["spin_loops"]] == [[], []]


def test_progress_shows_only_on_a_terminal(cubin):
    assert hangscope("scan", cubin).stderr == ""
    ours, theirs = pty.openpty()
    command = [*toolchain.HANGSCOPE, "scan", cubin]
    output = subprocess.check_output(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}, text=True)
    os.close(theirs)
    assert b"Scanning" in os.read(ours, 4096)
    assert "Scanning" not in output
    os.close(ours)


def test_the_time_left_is_judged_from_the_start():
    assert _time_left(0, 100, 50) == "so far"
    assert _time_left(4, 100, 100) == "so far, about 0:40:00 left"
