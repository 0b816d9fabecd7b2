"""The helpers that the tests of stored files share."""


def contents(folder):
    """Return the content of each file in a folder, by its relative path."""
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != ".lock")
    return {file.relative_to(folder): file.read_bytes() for file in files}
