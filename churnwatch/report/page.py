"""`report.html`: one self-contained page. A model adds its section as `report.html` in its own folder."""

from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader

from churnwatch.report import charts


def render(metrics: dict[str, Any]) -> str:
    folders = ChoiceLoader([PackageLoader("churnwatch.report"), PackageLoader("churnwatch.models", "")])
    pages = Environment(loader=folders, autoescape=True, trim_blocks=True)
    pages.globals |= {"lines": charts.lines, "bars": charts.bars, "ranges": charts.ranges}
    pages.filters["number"] = lambda value, pattern=",": (
        "–" if not isinstance(value, int | float) else format(value, pattern)
    )
    return pages.get_template("report.html").render(metrics)
