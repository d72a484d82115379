"""What happens to a log between the terminal and the bug report."""

import random
import re
import textwrap

PAGER = "--Type <RET> for more, q to quit, c to continue without paging--"
NOISE = (
    "[New Thread 0x7fffd9fff000 (LWP 4242)]",
    "INFO step 1200 loss=0.031 (3,4) 0x1f",
    "[01:39:15.256278] coredump: Writing out global memory (0 bytes)",
    "frame 49591 done in 33 ms",
    "OK",
    "17",
)


def _each_line(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.splitlines())


def _every(step, insert):
    def damage(text):
        chosen = random.Random(step)
        lines = text.splitlines(keepends=True)
        return "".join(line + ("" if number % step else insert(chosen)) for number, line in enumerate(lines, 1))

    return damage


def cut_at(width, tidy=str):
    return _each_line(lambda line: "\n".join(tidy(line[at : at + width]) for at in range(0, len(line), width)))


def terminal(width, tidy):
    return lambda text: cut_at(width, tidy)(text.expandtabs())


def word_wrap(width):
    return _each_line(lambda line: "\n".join(textwrap.wrap(line, width, break_on_hyphens=False)))


def relative_targets(text):
    base = int(re.search(r"(0x\w+) <\+0>", text)[1], 16)
    return re.sub(r"(BRA |BSSY\S* B\d, ?)(0x\w{12})", lambda found: f"{found[1]}{int(found[2], 16) - base:#x}", text)


DAMAGE = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "no-commas": lambda text: re.sub(r"(?m)(?<=>:\t).*", lambda f: f[0].replace(", ", ",").replace(",[", "["), text),
    "relative-targets": relative_targets,
    "pager": _every(23, lambda chosen: PAGER + chosen.choice(["\n", "c\n"])),
    "pager-in-front": _every(23, lambda _: PAGER),
    "fence": lambda text: f"It hangs, see (1,2,3):\n\n```console\n{text}```\nAny idea?\n",
    "fences": lambda text: text.replace("\n(cuda-gdb)", "\n```\nAnd then:\n```\n(cuda-gdb)"),
    "indented": _each_line("    {}".format),
    "quoted": _each_line("> {}".format),
    "timestamps": _each_line("2026-11-05T12:18:22Z {}".format),
    "prompt-prefix": lambda text: text.replace("(cuda-gdb)", "waiting for frame(cuda-gdb)"),
    "colours": lambda text: re.sub(r"0x\w{12,}", "\x1b[34m\\g<0>\x1b[m", text),
    "padded": _each_line(lambda line: line.expandtabs().ljust(200)),
    "trimmed": _each_line(lambda line: " ".join(line.split())),
    "double-spaced": _each_line("{}\n".format),
    "program-output": _every(3, lambda chosen: chosen.choice(NOISE) + "\n"),
    "joined-pairs": lambda text: re.sub(r"(.*)\n(.*\n)", r"\1 \2", text),
    "joined-padded": lambda text: "".join(line.expandtabs().ljust(160) for line in text.splitlines()),
    **{f"cut-at-{width}": cut_at(width) for width in (60, 72, 80, 100, 120)},
    **{f"terminal-{width}": terminal(width, str.rstrip) for width in (64, 79, 80, 100)},
    "terminal-padded": terminal(80, lambda piece: piece.ljust(80)),
    **{f"word-wrap-{width}": word_wrap(width) for width in (60, 72, 80)},
}
_TOGETHER = ("program-output", "pager", "cut-at-80", "indented", "fence", "windows")


def _all_together(text):
    for name in _TOGETHER:
        text = DAMAGE[name](text)
    return text


DAMAGE["all-together"] = _all_together
