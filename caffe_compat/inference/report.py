"""An evaluation as text for the terminal, and as a folder of tables and pictures."""

from collections.abc import Iterator

from rich.cells import cell_len

from ..errors import printable
from ..files import Output
from ..views.text import aligned, as_csv, shortened
from .evaluate import Evaluation
from .pictures import confusion_picture, mistakes_picture

FILES = "confusion.csv", "classes.csv", "predictions.csv", "confusion.png", "mistakes.png"
_MOST_LISTED, _MOST_CROSSED, _WIDTH = 20, 12, 100

_Table = list[list[object]]


def report(result: Evaluation) -> str:
    return "\n".join([*_classes(result), "", *_confusion(result), "", *_totals(result)])


def _totals(result: Evaluation) -> Iterator[str]:
    count, accuracy = len(result.predictions), result.accuracy()
    skipped = f"; {result.skipped:,} more were skipped" * bool(result.skipped)
    images = f"{round(accuracy * count):,} of {count:,} images in {printable(result.source)}"
    yield f"Accuracy: {accuracy:.2%}, or {images}{skipped}"
    if len(result.names) > 10:
        yield f"Top 5:    {result.accuracy(5):.2%}"


def _classes(result: Evaluation) -> Iterator[str]:
    listed = result.classes if len(result.classes) <= _MOST_LISTED else result.present
    if len(listed) > _MOST_LISTED:
        yield f"The {_MOST_LISTED} of {len(listed):,} classes with the least recall:"
        listed = sorted(listed, key=lambda each: each.recall or 0)[:_MOST_LISTED]
    rows = (
        [shortened(result.names[label], 40), f"{images:,}", *map(_percent, shares)]
        for label, images, *shares in listed
    )
    yield from aligned(["class", "images", "precision", "recall"], rows, 1)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _confusion(result: Evaluation) -> Iterator[str]:
    rows, columns, counts = result.excerpt(_MOST_CROSSED)
    is_whole = len(rows) == len(result.present)
    which = "Each class's images" if is_whole else "The images of the most confused classes"
    yield f"{which}, by what they were taken for:"
    names = {label: shortened(result.names[label], 20) for label in columns if label is not None}
    cells = [[f"{count:,}" if count else "." for count in row] for row in counts]

    def table(side: dict[int, str], top: dict[int, str]) -> list[str]:
        headings = ["", *("other" if label is None else top[label] for label in columns)]
        return aligned(headings, ([side[x], *y] for x, y in zip(rows, cells, strict=True)), 1)

    lines = table(names, names)
    if max(map(cell_len, lines)) > _WIDTH:  # then numbers head the columns
        numbered = {label: f"{label} {name}" for label, name in names.items()}
        lines = table(numbered, {label: str(label) for label in names})
        if rowless := [name for label, name in numbered.items() if label not in rows]:
            lines.append(f"({'; '.join(rowless)})")
    yield from lines


def write_report(result: Evaluation, output: Output) -> None:
    """`output` is that of the first of FILES. The others go beside it."""
    names, labels = result.names, [each.label for each in result.classes]
    confusion: _Table = [["class", *(names[label] for label in labels)]]
    confusion += ([names[x], *(result.confusions.get((x, y), 0) for y in labels)] for x in labels)
    classes: _Table = [["class", "images", "precision", "recall"]]
    classes += ([names[x.label], x.images, *map(_rounded, x[2:])] for x in result.classes)
    predictions: _Table = [["image", "class", "predicted", "probability", "class_probability"]]
    predictions += (
        [x.image, names[x.label], names[x.predicted], *map(_rounded, x[3:5])]
        for x in result.predictions
    )
    # Without the mark, a spreadsheet takes accents for those of another encoding.
    texts = map(as_csv, (confusion, classes, predictions))
    tables = [text.encode("ascii" if text.isascii() else "utf-8-sig") for text in texts]
    contents = [*tables, confusion_picture(result), mistakes_picture(result)]
    with output.staged() as path:
        for name, content in zip(FILES, contents, strict=True):
            path.with_name(name).write_bytes(content)


def _rounded(share: float | None) -> float | None:
    return None if share is None else float(f"{share:.6g}")
