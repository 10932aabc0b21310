"""The bars that a report's ``chart`` asks for, from its rows."""

from collections import defaultdict

from counterfoil.analytics.answers import Rows

MAX_BARS = 30


def bars(page: Rows) -> list[tuple[str, float]]:
    """A label and a value for each. With no value named, rows are counted."""
    if not (chart := page.get("chart")):
        return []
    names, totals = [column["name"] for column in page["columns"]], defaultdict[str, float](int)
    for row in (dict(zip(names, row, strict=True)) for row in page["rows"]):
        if "only" in chart and row[chart["labels"][0]] not in chart["only"]:
            continue
        label = ": ".join(dict.fromkeys(row[name] for name in chart["labels"]))
        totals[label] += row[chart["value"]] if "value" in chart else 1
    return list(totals.items())[:MAX_BARS]
