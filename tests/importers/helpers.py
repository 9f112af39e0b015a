import json

from scripts.simulated_annotators import build_annotation_result


def write_project_file(project, name, content):
    path = project.folder / name
    path.parent.mkdir(exist_ok=True)
    content = content if isinstance(content, str | bytes) else json.dumps(content)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_project_workbook(project, hidden=(), **sheets):
    from openpyxl import Workbook

    book = Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path := project.folder / "book.xlsx")
    return path


def build_annotation(annotation_id, annotator, *choices, **overrides):
    [result] = build_annotation_result("red")[:1]
    timestamp = f"2026-01-{annotation_id:02}T10:00:00Z"
    result["value"]["choices"] = list(choices)
    return {
        "id": annotation_id,
        "completed_by": annotator,
        "created_at": timestamp,
        "updated_at": timestamp,
        "result": [result],
    } | overrides


def list_stored_items(project):
    return [(item.id, item.texts) for item in project.store.items.iter_items()]


def summarize_skipped(result):
    return [(skipped.count, skipped.unit, skipped.places[0]) for skipped in result.left_out]
