"""`make bench`: times scans and fixes, and prints the figures as Markdown tables."""

from __future__ import annotations

import argparse
import compileall
import json
import sys
from dataclasses import dataclass
from pathlib import Path

from audit.model.files import locate
from benchmarks import corpus
from benchmarks.derived import IDS, Datasets
from benchmarks.timing import Command, Contender, check_equal, race

HERE = Path(__file__).parent.absolute()
MODELS = {
    "GPT-2": "openai-community/gpt2",
    "BERT": "google-bert/bert-base-uncased",
    "XLM-R": "FacebookAI/xlm-roberta-base",
}
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SECTIONS = ("corpus", "start", "scale", "rows", "chats", "ids", "fix", "peers", "driver")


def row(work: str, measured: str) -> None:
    print(f"| {work} | {measured} |", flush=True)


def folder_of(model: str) -> Path:
    return locate(model, tokenizer=True).folders[0]


def times(slower: Contender, faster: Contender) -> str:
    return (
        f"{slower.median / faster.median:.2f}x"
        if slower.median < 3 * faster.median
        else f"{slower.median / faster.median:.1f}x"
    )


@dataclass
class Bench:
    data: Datasets
    training: Path  # the interpreters of the other two environments
    peer: Path
    rounds: int
    models: list[str]

    def audit(self, *arguments: str | Path, model: str = MODELS["GPT-2"], python: Path | None = None) -> Command:
        return [python or sys.executable, "-m", "audit", *arguments, "--model", folder_of(model), "--json"]

    def scan(self, dataset: Path, *options: str, model: str = MODELS["GPT-2"]) -> Contender:
        return Contender(self.audit("scan", dataset, "--python", "none", *options, model=model))

    def rival(self, python: str | Path, name: str, dataset: Path, model: str, *more: str) -> Contender:
        return Contender([python, HERE / "rivals.py", name, dataset, folder_of(model), *more])

    def against_recipe(self, dataset: Path, model: str, *others: Contender) -> Contender:
        """The first round decides between one process and two."""
        recipes = [self.rival(self.training, "recipe", dataset, model, processes) for processes in "12"]
        race([*others, *recipes], 1)
        recipe = min(recipes, key=lambda contender: contender.median)
        race([*others, recipe], self.rounds - 1)
        check_equal(*others, *recipes)
        return recipe

    def corpus(self) -> None:
        for name in self.models:
            model = MODELS[name]
            scan = self.scan(self.data.corpus, model=model)
            floor = self.rival(sys.executable, "floor", self.data.corpus, model)
            inside = Contender(self.audit("scan", self.data.corpus, python=self.training))
            recipe = self.against_recipe(self.data.corpus, model, scan, floor, *([inside] if name == "GPT-2" else []))
            rivals = f"recipe {recipe.median:.1f} s ({times(recipe, scan)}); floor {floor.median:.2f} s"
            row(f"corpus, {name}", f"{scan.median:.2f} s, {scan.run(watch_memory=True):.0f} MB; {rivals}")
            if inside.seconds:
                row(
                    "corpus, GPT-2, inside the training environment", f"{inside.median:.1f} s ({times(recipe, inside)})"
                )

    def start(self) -> None:
        helping, small = Contender([sys.executable, "-m", "audit", "--help"]), self.scan(self.data.first_rows())
        again = self.scan(self.data.corpus, "--max-length", "512")
        again.before = self.scan(self.data.corpus).command
        race([helping, small, again], 2 * self.rounds + 1)
        row("--help; 1,000 rows; a second scan", f"{helping.median:.2f} s; {small.median:.2f} s; {again.median:.2f} s")

    def scale(self) -> None:
        large = self.data.gigabyte()
        two, one, lines = (
            self.scan(large, "--workers", "2"),
            self.scan(large, "--workers", "1"),
            self.scan(self.data.json_lines()),
        )
        floor = self.rival(sys.executable, "floor", large, MODELS["GPT-2"])
        race([two, floor, lines, one], self.rounds)
        check_equal(two, floor, lines, one)
        memory, usual = two.run(watch_memory=True), self.scan(self.data.corpus).run(watch_memory=True)
        row(
            "1 GB",
            f"{two.median:.1f} s, {times(two, floor)} the floor; {memory:.0f} MB, {memory / usual:.2f}x the corpus",
        )
        row("1 GB as one JSON Lines file", f"{lines.median:.1f} s, {times(lines, two)} Parquet")
        row("two workers against one", f"{times(one, two)} ({one.median:.1f} s for one)")

    def rows(self) -> None:
        few, many = self.scan(self.data.short_rows(1)), self.scan(self.data.short_rows(10))
        race([few, many], self.rounds)
        row(
            "1 and 10 million short rows",
            f"{few.median:.1f} s and {many.median:.1f} s; {many.run(watch_memory=True):.0f} MB",
        )

    def chats(self) -> None:
        # transformers rebuilds this tokenizer, so equal results need the training environment to be asked.
        scan = Contender(self.audit("scan", self.data.chats(), "--python", self.training, model=CHAT_MODEL))
        alone = self.scan(self.data.chats(), model=CHAT_MODEL)
        recipe = self.against_recipe(self.data.chats(), CHAT_MODEL, scan)
        race([alone], self.rounds)
        row("200,000 chats", f"{alone.median:.1f} s; recipe {recipe.median:.1f} s ({times(recipe, alone)})")
        row("200,000 chats, first use of --python", f"{scan.median:.1f} s ({times(recipe, scan)})")

    def ids(self) -> None:
        scans = {"Arrow": self.scan(self.data.arrow_ids()), "Megatron": self.scan(self.data.megatron_ids())}
        race(list(scans.values()), self.rounds)
        check_equal(*scans.values())
        row("stored ids", "; ".join(f"{name} {IDS / scan.median / 1e6:.0f} million/s" for name, scan in scans.items()))

    def _fix(self) -> Contender:
        options = ("--strategy", "chunk", "--max-length", "512", "--output", "fixed", "--python", "none")
        return Contender(self.audit("fix", self.data.corpus, *options))

    def fix(self) -> None:
        scan, cold, warm = self.scan(self.data.corpus, "--max-length", "512"), self._fix(), self._fix()
        warm.before = scan.command
        race([scan, cold, warm], self.rounds)
        row("chunk at 512", f"{cold.median:.1f} s, {times(cold, scan)} a scan; after a scan {warm.median:.1f} s")

    def peers(self) -> None:
        model = MODELS["GPT-2"]
        scan, fix = self.scan(self.data.corpus), self._fix()
        semchunk = self.rival(self.peer, "semchunk", self.data.corpus, model)
        options = ("--model", str(folder_of(model)), "--tier", "0", "--offline", "--no-open", "--out", "report")
        dropoutt = Contender([self.peer.with_name("dropoutt"), "scan", self.data.corpus, *options])
        race([scan, dropoutt, fix, semchunk], self.rounds)
        row("dropoutt", f"{dropoutt.median:.1f} s ({times(dropoutt, scan)})")
        row("semchunk", f"{semchunk.median:.1f} s ({times(semchunk, fix)})")

    def driver(self) -> None:
        lines = self.data.json_lines()
        tiny_pieces = str(next(lines.iterdir()).stat().st_size // 100_000)
        for name, *arguments in (
            ("1,000 rows", self.data.first_rows()),
            ("1 GB", lines),
            ("1 GB in tiny pieces", lines, tiny_pieces),
        ):
            contender = Contender([sys.executable, HERE / "driver_cost.py", *map(str, arguments)])
            contender.run()
            cost = json.loads(contender.output)
            driver = f"driver {cost['driver_seconds']:.2f} s of CPU and {cost['driver_megabytes']:.0f} MB"
            row(f"driver, {name}", f"{cost['pieces']:,} pieces: {driver}; workers {cost['worker_seconds']:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; default: all")
    parser.add_argument("--dataset", type=Path, help="Parquet files with a `text` column, in place of the corpus")
    parser.add_argument("--folder", type=Path, default=Path("build/bench"), help="for the datasets: about 6 GB")
    parser.add_argument("--training", type=Path, default=Path(".venv-parity/bin/python"))
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers/bin/python"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS), help="for the corpus section")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section named {min(unknown)}")

    compileall.compile_dir(HERE.parent / "audit", quiet=1)  # As pip does on a real install.
    folder = options.folder.absolute()
    dataset = options.dataset.absolute() if options.dataset else corpus.build(folder)
    derived = folder / (f"derived-{dataset.name}" if options.dataset else "derived")
    bench = Bench(
        Datasets(dataset, derived),
        options.training.absolute(),
        options.peers.absolute(),
        options.rounds,
        options.models,
    )
    print("| work | measured |\n|---|---|")
    for section in options.sections or SECTIONS:
        getattr(bench, section)()


if __name__ == "__main__":
    main()
