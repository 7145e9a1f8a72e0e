"""Which samples a split list, a label file or COCO's annotations name."""

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.image_io.image_finder import ImageFinder
from tensormill.labels import cells, documents
from tensormill.labels.given import Given
from tensormill.labels.sheet import Sheet, cell, sheet_of_table, sheet_of_text


def selected(given: Given, finder: ImageFinder, where: str | None) -> tuple[list[bool], list[str]]:
    """For each source, whether `given` lists it; and notes for the account."""
    names, notes = _names(given, finder, where)
    is_listed = [False] * len(finder.sources)
    absent, ambiguous = [], []
    for name in dict.fromkeys(filter(None, names)):
        if (found := finder.find(name)) is None:
            absent.append(name)
        elif found.samples[1:]:
            ambiguous.append(
                f"{name} could be {examples([finder.sources[i] for i in found.samples])}"
            )
        else:
            is_listed[found.samples[0]] = True
    if ambiguous:
        raise UserError(
            f"{given.origin} has names that fit several files. Choose a folder with `inside`, "
            "or give their paths:",
            ambiguous,
        )
    if not any(is_listed):
        raise _selects_nothing(given.origin)
    if absent:
        lacked = counted(len(absent), "name")
        notes.append(f"{given.origin} has {lacked} that the source lacks: {examples(absent)}")
    return is_listed, notes


def read_ids(given: Given, finder: ImageFinder) -> dict[str, str]:
    """From a table of ids and image names, such as CUB's images.txt."""
    sheet = _sheet(given, finder, None)
    if not (isinstance(sheet, Sheet) and (others := sheet.other_columns())):
        raise UserError(f"{given.origin} is no table of ids. Give a line for each image: ID NAME.")
    ids = dict(zip(sheet.column(min(others)), sheet.column(sheet.image), strict=True))
    if len(ids) < len(sheet.body):
        raise UserError(f"{given.origin} gives one id to several images. Is it the label file?")
    return ids


def _names(given: Given, finder: ImageFinder, where: str | None) -> tuple[list[str], list[str]]:
    sheet = _sheet(given, finder, where)
    if isinstance(sheet, list):  # the images' numbers, as in Flowers-102's setid.mat
        numbered = documents.by_number(given.origin, finder.sources)
        numbers = (cells.as_index(str(one)) for one in sheet)
        return [numbered.get(n) or documents.absent_image(n) for n in numbers if n is not None], []
    if sheet is None:
        raise _selects_nothing(given.origin)
    if where is not None:
        return _where(sheet, where)
    notes = list(sheet.notes)
    for place, name in sheet.other_columns().items():
        values = sorted(set(sheet.column(place)))
        if 1 < len(values) <= 3 and not cells.is_label_heading(name):
            notes.append(
                f"all of {given.origin} was selected, though its column {name} has the values "
                f"{examples(values)}. To keep one, set `select_where`, as to {name}={values[-1]}"
            )
            break
    return sheet.column(sheet.image), notes


def _sheet(given: Given, finder: ImageFinder, key: str | None) -> Sheet | list[object] | None:
    if (document := given.document()) is None:
        return sheet_of_text(given.origin, given.text, finder, key and key.partition("=")[0], 1)
    table = documents.as_table(given.origin, document, finder, key)
    return table if isinstance(table, list) else sheet_of_table(table, finder)


def _where(sheet: Sheet, where: str) -> tuple[list[str], list[str]]:
    """`where` is COLUMN=VALUE, or a value that only one column has."""
    column, _, value = (part.strip() for part in where.rpartition("="))
    names = sheet.other_columns()
    values = {
        place: sorted(set(sheet.column(place)))
        for place in ([sheet.find(column)] if column else names)
    }
    places = [c for c, own in values.items() if _plain(value) in map(_plain, own)]
    if places[1:]:
        raise UserError(
            f"{sheet.origin} has '{value}' in several columns. "
            f"Name one in `select_where`, as in {names[places[0]]}={value}."
        )
    if not places:
        raise UserError(
            f"{sheet.origin} has no row with '{value}'. Correct `select_where`; beside the names "
            "the file has" + (":" if values else " nothing."),
            [f"column {names[c]}: {examples(own, 6)}" for c, own in values.items()],
        )
    [place] = places
    others = [one for one in values[place] if _plain(one) != _plain(value)]
    fitting = set(values[place]) - set(others)
    note = f"rows of {sheet.origin} with other values were not selected: {examples(others, 6)}"
    chosen = [cell(row, sheet.image) for _, row in sheet.body if cell(row, place) in fitting]
    return chosen, sheet.notes + [note] * bool(others)


def _plain(value: str) -> str | int:
    index = cells.as_index(value)
    return cells.folded(value).rstrip(".") if index is None else index


def _selects_nothing(origin: str) -> UserError:
    return UserError(
        f"{origin} names no file of the source, so `select` leaves nothing. Check that it belongs "
        "to this dataset. If it goes by ids, give the file that has each id's image as `image_ids`."
    )
