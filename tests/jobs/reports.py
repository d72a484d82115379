"""Runs the product in this process on a job's files."""

import hangscope


class Analysis:
    def __init__(self, *paths):
        report = hangscope.diagnose(hangscope.open_dump(*paths))
        self.document, self.raw_text = report.to_dict(), str(report)
        self.text = " ".join(self.raw_text.split())
        self.ranks = self.document["ranks"]
        self.suspects = self.ranks["suspects"] if self.ranks else []
        self.named = sorted(suspect["rank"] for suspect in self.suspects)
        self.causes = {(suspect["cause"], suspect["certainty"]) for suspect in self.suspects}


def analyse_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Analysis(*(folder / name for name in files))
