"""Measure the CPU time of the commands on synthetic projects, with stub models. It needs no data.

The projects are cached in --out, so that --commands can repeat a few measurements.
"""

import argparse
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import chdir
from pathlib import Path

from hjd_al import Project
from hjd_al.campaign import recovery
from hjd_al.project import CACHE_ENVIRONMENT_VARIABLE
from scripts.benchmarks.checkouts import BASELINE_COMMIT, REPOSITORY, unpack_baseline
from scripts.benchmarks.harness import BenchmarkContext, print_row
from scripts.benchmarks.stub_models import use_stub_models
from scripts.benchmarks.synthetic_projects import INPUT_FILES, TASKS, ProjectSpec
from scripts.benchmarks.timing import measure_command

SIZES = {"small": (1000, 500), "large": (100_000, 10_000), "all-voted": (110_000, 100_000)}  # items, voted items
ANNOTATOR_COUNTS = (12_500, 25_000, 50_000)
_VOTES_PER_ANNOTATOR = 6
_STARTUP_REPEATS = 11
_STUB_COMMAND = (sys.executable, "-m", "scripts.benchmarks.stub_models")

# Each command line with its equivalent in Python, in the order of running.
type Commands = dict[str, Callable[[Project], object]]
SETUP_COMMANDS: Commands = {
    "add items.jsonl": lambda project: project.add("items.jsonl"),
    "add-votes votes.jsonl": lambda project: project.add_votes("votes.jsonl"),
    "add-annotators annotators.jsonl": lambda project: project.add_annotators("annotators.jsonl"),
    "add-scores scores.jsonl --name classifier": lambda project: project.add_scores("scores.jsonl", "classifier"),
    "update": Project.update,
}
OTHER_COMMANDS: Commands = {
    "status": Project.status,
    "annotators": Project.annotators,
    "shares": Project.shares,
    "plan 3000": lambda project: project.plan(3000),
    "evaluate crowd.jsonl": lambda project: project.evaluate("crowd.jsonl"),
    "compare-models": Project.compare_models,
    "export out.jsonl": lambda project: project.export("out.jsonl"),
    "export out.csv": lambda project: project.export("out.csv"),
    "export out.parquet": lambda project: project.export("out.parquet"),
    "export out": lambda project: project.export("out"),
    "export all.jsonl --all": lambda project: project.export("all.jsonl", everything=True),
    "predict new.jsonl --out predicted.jsonl": lambda project: project.predict("new.jsonl", "predicted.jsonl"),
    "report --out page.html": lambda project: project.report("page.html"),
    "round": Project.round,
    "reannotate --round 1": lambda project: project.reannotate(1),
    "withdraw 0": lambda project: project.withdraw("0"),
    "exclude person-1": lambda project: project.exclude("person-1"),
    "erase person-2 --yes": lambda project: project.erase("person-2"),
    "restore after-erasure": lambda project: recovery.restore_snapshot(project.folder, "after-erasure"),
}


def compare_startup(bench: BenchmarkContext) -> None:
    """Alternate between the baseline commit and this checkout, each on a project that it built from the same files."""
    inputs = ProjectSpec("choice", *SIZES["small"]).get_input_directory(bench.output_directory)
    projects = {}
    for checkout, stub_module in ((unpack_baseline(bench), "stand_ins"), (REPOSITORY, "stub_models")):
        projects[checkout] = project = bench.output_directory / f"startup-{stub_module}"
        if not project.exists():
            for setup_arguments in (
                ("init", ".", "--labels", "red,green,blue", "--question", "Which?", "--set", "board.kind=files"),
                ("add", inputs / "items.jsonl"),
                ("add-votes", inputs / "votes.jsonl"),
                ("update",),
            ):
                module = f"scripts.benchmarks.{stub_module}"
                measure_command([sys.executable, "-m", module, "-C", project, *map(str, setup_arguments)], checkout)
    print_row("", BASELINE_COMMIT, "now", "median ratio", "range of ratios")
    for name, arguments in {
        "status": ("-m", "hjd_al", "-C", "PROJECT", "status"),
        "--help": ("-m", "hjd_al", "--help"),
        "from hjd_al import Project": ("-c", "from hjd_al import Project"),
    }.items():
        runs = [
            [
                measure_command(
                    [sys.executable, *(project if word == "PROJECT" else word for word in arguments)], checkout
                ).cpu_seconds
                for checkout, project in projects.items()
            ]
            for _ in range(1 + _STARTUP_REPEATS)
        ][1:]  # the first run compiles the modules
        ratios = [baseline_seconds / seconds for baseline_seconds, seconds in runs]
        medians = [f"{statistics.median(column):.2f} s" for column in zip(*runs, strict=True)]
        print_row(name, *medians, f"{statistics.median(ratios):.2f}x", f"{min(ratios):.1f} to {max(ratios):.1f}")


def measure_annotator_growth(output_directory: Path, kind: str) -> None:
    for annotator_count in ANNOTATOR_COUNTS:
        item_count = annotator_count * _VOTES_PER_ANNOTATOR // 3
        spec = ProjectSpec(kind, item_count, item_count, annotator_count)
        directory = spec.get_project_directory(output_directory, is_updated=False)
        usage = measure_command([sys.executable, "-m", "hjd_al", "-C", directory, "annotators"])
        print_row(kind, f"{annotator_count:,} people", f"{usage.cpu_seconds:.1f} s", f"{usage.peak_gigabytes:.2f} GB")


def iter_command_times(
    spec: ProjectSpec, output_directory: Path, names: Collection[str], *, uses_cli: bool
) -> Iterator[tuple[str, str]]:
    """Yield each command line in `names` with its formatted result."""
    directory = output_directory / "current"

    def run_commands(commands: Commands) -> Iterator[tuple[str, str]]:
        for file_name in INPUT_FILES:
            (directory / file_name).symlink_to(spec.get_input_directory(output_directory) / file_name)
        for command_line, call in commands.items():
            if uses_cli:
                usage = measure_command([*_STUB_COMMAND, *command_line.split()], directory, REPOSITORY)
                yield command_line, f"{usage.cpu_seconds:.1f} s, {usage.peak_gigabytes:.1f} GB"
            else:
                start = time.process_time()
                with chdir(directory), Project(directory) as project, use_stub_models():
                    call(project)
                yield command_line, f"{time.process_time() - start:.2f} s"
            if command_line.startswith("add "):
                with Project(directory) as project:
                    spec.record_rounds(project)
        for file_name in INPUT_FILES:
            (directory / file_name).unlink()

    if setup_indices := [index for index, name in enumerate(SETUP_COMMANDS) if name in names]:
        spec.create_empty_project(directory).close()
        yield from run_commands(dict(list(SETUP_COMMANDS.items())[: setup_indices[-1] + 1]))
        if "update" in names:
            shutil.rmtree(output_directory / spec.name, ignore_errors=True)
            directory.rename(output_directory / spec.name)
    if commands := {name: call for name, call in OTHER_COMMANDS.items() if name in names}:
        shutil.rmtree(directory, ignore_errors=True)
        shutil.copytree(spec.get_project_directory(output_directory), directory)
        yield from run_commands(commands)
    shutil.rmtree(directory, ignore_errors=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["startup", "annotators", *SIZES])
    parser.add_argument("--out", type=Path, default=Path("results/commands"), help="for the projects")
    parser.add_argument("--kinds", nargs="+", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--interfaces", nargs="+", choices=["cli", "python"], default=["cli", "python"])
    parser.add_argument("--commands", nargs="+", default=[""], help="prefixes of command lines; all by default")
    arguments = parser.parse_args()
    output_directory = arguments.out.resolve()
    bench = BenchmarkContext(Path(), output_directory)
    os.environ.pop(CACHE_ENVIRONMENT_VARIABLE)  # each project has its own cache
    names = [name for name in SETUP_COMMANDS | OTHER_COMMANDS if name.startswith(tuple(arguments.commands))]
    if "python" in arguments.interfaces and SIZES.keys() & arguments.parts:  # an untimed run imports the libraries
        list(iter_command_times(ProjectSpec("choice", 200, 50), output_directory, names, uses_cli=False))
    for part in arguments.parts:
        if part == "startup":
            compare_startup(bench)
            continue
        for kind in arguments.kinds:
            if part == "annotators":
                measure_annotator_growth(output_directory, kind)
                continue
            spec = ProjectSpec(kind, *SIZES[part])
            for interface in arguments.interfaces:
                for row in iter_command_times(spec, output_directory, names, uses_cli=interface == "cli"):
                    print_row(part, kind, interface, *row)


if __name__ == "__main__":
    main()
