"""`tmpinn doctor`."""

import sys
from typing import Annotated, Any

import typer

from ..options import Json
from ..output import print_json, print_table


def command(
    again: Annotated[bool, typer.Option("--again", help="Repeat checks that have passed before.")] = False,
    as_json: Json = False,
) -> None:
    """Show the devices, and check a training step on each against the CPU."""
    from ...surrogate.doctor import checkup

    report = checkup(again)
    if as_json:
        print_json(report)
    else:
        _show(report)
    if faulty := [check["device"] for check in report["checks"] if check["fault"]]:
        sys.exit(f"Error: training on {faulty[0]} is faulty. Train with --device cpu, or update the plugin.")


def _show(report: dict[str, Any]) -> None:
    versions, checks = report["versions"], report["checks"]
    print_table([
        ["Installed", ", ".join(f"{name} {version}" for name, version in versions.items() if version)],
        ["Optional, absent", ", ".join(name for name, version in versions.items() if not version)],
        ["Cache", report["cache"]],
        ["Training runs on", report["training_device"]],
        ["Checked", f"{report['checked']}; --again repeats the checks"],
    ])  # fmt: skip
    rows = [["device", "kind", "method", "ms a step", "difference from the CPU", "result"]]
    for check in checks:
        measured = [f"{1e3 * check['seconds']:.3g}", f"{check['difference']:.1e}"] if check["seconds"] else ["-", "-"]
        rows.append([check["device"], check["kind"], check["method"], *measured, check["fault"] or "ok"])
    print()
    print_table(rows)
    if {check["device"] for check in checks} == {"cpu"}:
        print("\nJAX sees no accelerator, and tmpinn needs none. docs/devices.md says how to add Metal or CUDA.")
