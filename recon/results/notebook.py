"""A result at a glance, for a notebook."""

from recon.display import format_count, format_percent, format_value
from recon.results.controls import describe_failures
from recon.results.one_off import RunTables

_MAX_CURRENCIES = 10
_TEMPLATE = """<div><p><b>{{ headline }}</b></p><div style="display:flex;gap:2em;align-items:flex-start">
{%- for header, rows in grids.items() if rows -%}
<table><thead><tr>{% for name in header %}<th>{{ name }}</th>{% endfor %}</tr></thead><tbody>
{%- for row in rows %}<tr>{% for value in row %}<td>{{ show(value) }}</td>{% endfor %}</tr>{% endfor -%}
</tbody></table>
{%- endfor %}</div>{% if more > 0 %}<p>{{ show(more) }} more currencies are in .summary.</p>{% endif %}</div>"""


def render_summary(tables: RunTables) -> str:
    """Return the counts and the unmatched money of a run as HTML."""
    import jinja2  # A run outside a notebook should not wait for this.

    totals = tables.totals
    rows, matched = totals.rows(), totals.rows("matched")
    headline = (
        f"{format_count(rows, 'row')}: {matched:,} matched ({format_percent(matched, rows)}), "
        f"{format_count(totals.rows('open'), 'exception')} in {format_count(tables.count_cases(), 'case')}, "
        f"{totals.rows('rejected'):,} rejected"
    )
    if failure := describe_failures(tables.controls):
        headline = f"{failure} {headline}"
    money = [(it["currency"], it["source"], it["target"]) for it in totals.where("open").amounts()]
    grids = {
        ("Matched by", "Rows"): list(tables.rows_by_rule().items()),
        ("Exceptions", "Rows"): [(name, count) for name, count in totals.rows_by_type().items() if count],
        ("Unmatched", "Source", "Target"): money[:_MAX_CURRENCIES],
    }
    template = jinja2.Environment(autoescape=True).from_string(_TEMPLATE)
    return template.render(headline=headline, grids=grids, more=len(money) - _MAX_CURRENCIES, show=format_value)
