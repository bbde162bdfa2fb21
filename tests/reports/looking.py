"""Short ways to look at a page and at a workbook."""


def texts(page, selector):
    return page.locator(selector).all_inner_texts()


def lines(page, selector):
    return [" ".join(text.split()) for text in texts(page, f"{selector} tr:has(td)")]


def listed(page, table="#list"):
    """The first id of each case shown."""
    return page.locator(f"{table} tbody").evaluate_all("all => all.map(body => body.querySelector('.id').innerText)")


def search(page, query):
    page.fill("#search", query)
    return listed(page)


def column(sheet, name):
    return next(cells[1:] for cells in sheet.columns if cells[0].value == name)


def values(sheet, name):
    return [cell.value for cell in column(sheet, name)]


def front(book):
    return [tuple(value for value in row if value is not None) for row in book["Summary"].values]
