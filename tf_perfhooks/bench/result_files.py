"""A sweep's results as JSON, CSV and JUnit XML."""

from __future__ import annotations

import csv
import io
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import msgspec

from ..backends.replace_file import replace_file
from ..core.spreadsheet import text_cell

RESULTS = ("results.json", "results.csv", "results.xml")

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def write_results(out: Path, results: dict[str, Any]) -> None:
    """Replaces each file in one step, so that none is ever half written."""
    contents = (
        msgspec.json.format(msgspec.json.encode(results), indent=2) + b"\n",
        _csv(results["variants"]).encode(),
        _junit(results).encode(),
    )
    for name, content in zip(RESULTS, contents):
        replace_file(out / name, [content])


def _csv(variants: list[dict[str, Any]]) -> str:
    """A row for each variant."""
    rows = [
        {
            **{key: variant[key] for key in ("name", "benchmark", "status")},
            "repeats": len(variant["repeats"]),
            **{f"parameters.{key}": value for key, value in variant["parameters"].items()},
            **{
                f"{metric}.{reduction}": value
                for metric, result in variant["results"].items()
                for reduction, value in result.items()
            },
            **{f"{metric}.dropped": count for metric, count in dropped(variant).items()},
        }
        for variant in variants
    ]
    columns = list(dict.fromkeys(key for row in rows for key in row))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(text_cell, columns))
    writer.writerows([text_cell(row.get(key)) for key in columns] for row in rows)
    return text.getvalue()


def dropped(variant: dict[str, Any]) -> dict[str, int]:
    """How many values of each scraped metric `skip` and `warmup` dropped, over all repeats."""
    repeats = variant["repeats"]
    return {
        name: sum(r["counts"].get(name, {}).get("dropped", 0) for r in repeats)
        for name in repeats[0]["counts"]
    }


def _junit(results: dict[str, Any]) -> str:
    """A test case for each variant. One that the sweep has not reached is skipped."""
    variants = {variant["name"]: variant for variant in results["variants"]}
    planned = results["planned"]["variants"]
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=f"perfhooks {results['kind']}",
        tests=str(len(planned)),
        failures=str(sum(variant["status"] == "failed" for variant in variants.values())),
        errors="0",
        skipped=str(len(planned) - len(variants)),
    )
    for name in planned:
        case = ElementTree.SubElement(suite, "testcase", name=name)
        if name in variants:
            _describe(case, variants[name])
        else:
            ElementTree.SubElement(case, "skipped", message="not run")
    text = ElementTree.tostring(root, encoding="unicode")
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n'
        + _NOT_XML.sub(lambda char: ascii(char[0])[1:-1], text)
        + "\n"
    )


def _describe(case: ElementTree.Element, variant: dict[str, Any]) -> None:
    repeats = variant["repeats"]
    case.set("classname", variant["benchmark"])
    case.set("time", f"{sum(repeat['duration'] for repeat in repeats):.3f}")
    if failed := next((repeat for repeat in repeats if repeat["problems"]), None):
        failure = ElementTree.SubElement(case, "failure", message="; ".join(failed["problems"]))
        failure.text = failed["stderr_tail"]
    ElementTree.SubElement(case, "system-out").text = "\n".join(
        f"{metric} ({reduction}): {value}"
        for metric, result in variant["results"].items()
        for reduction, value in result.items()
    )
