"""The commands of a period's end: balances, journal and close. Each returns its exit code."""

import argparse
from datetime import date

import polars as pl
from polars import col

from recon.api import journal, open_tables
from recon.cli.arguments import (
    add_leg_flag,
    add_results_arguments,
    add_store_argument,
    add_through_flag,
    add_who_flag,
    add_why_flag,
    locate_leg,
    open_one_store,
    select_given,
)
from recon.cli.output import EXIT_DONE, print_lines
from recon.column_text import format_dates
from recon.display import escape_controls, format_count, format_table
from recon.errors import ReconError
from recon.paths import is_url, to_path
from recon.reports.statement import FIGURE_NAMES, describe_period, list_doubts, name_line
from recon.results.balances import Statement, find_last_day
from recon.results.sinks import publish_together, translate_write_errors


def add_balances_arguments(parser: argparse.ArgumentParser) -> None:
    add_results_arguments(parser)
    add_through_flag(parser)


def print_balances(options: argparse.Namespace) -> int:
    print(_format_statement(locate_leg(options), options.through))
    return EXIT_DONE


def _format_statement(what: object, through: date | None) -> str:
    """Lay out the figures, with a line for each account, under the state of the period and above any doubts."""
    with open_tables(what) as tables:
        statement = Statement.of(tables, through or find_last_day(tables))
        figures = statement.spell_labels(statement.figures).to_dicts()
        lines = [[name_line(it), *(it[name] for name in FIGURE_NAMES)] for it in figures]
        heading, doubts = describe_period(tables, statement.through), list_doubts(statement)
    table = format_table(["Account", *FIGURE_NAMES.values()], lines)
    return "\n\n".join([escape_controls(heading), table, *map(escape_controls, doubts)])


def add_journal_arguments(parser: argparse.ArgumentParser) -> None:
    add_results_arguments(parser)
    add_through_flag(parser)
    parser.add_argument("--bank-account", metavar="NAME", help="the bank's account in the general ledger")
    parser.add_argument("-o", "--out", metavar="FILE", help="a .csv file (default: print it)")


def write_journal(options: argparse.Namespace) -> int:
    if options.out is not None and (is_url(options.out) or not options.out.lower().endswith(".csv")):
        options.parser.error("--out must be a local file that ends in .csv")
    entries = journal(locate_leg(options), through=options.through, bank_account=options.bank_account)
    lines = _prepare_for_csv(entries.collect())
    if options.out is None:
        print(lines.write_csv(), end="")
        return EXIT_DONE
    file = to_path(options.out)
    if file.exists() and not file.read_bytes().startswith(lines.clear().write_csv().encode()):
        raise ReconError(f"{file} exists already, and is not a journal. Choose another name.")
    with publish_together(file.parent, [file.name]) as scratch, translate_write_errors(file.parent):
        lines.write_csv(scratch / file.name)
    print_lines(f"The journal is in {file}. It has {format_count(lines.height, 'line')}.")
    return EXIT_DONE


def _prepare_for_csv(lines: pl.DataFrame) -> pl.DataFrame:
    """Write money in cents where that is exact, and keep a spreadsheet from taking users' text for a formula."""
    money = pl.selectors.decimal()
    in_cents = lines.with_columns(money.cast(pl.Decimal(38, 2)))
    if (in_cents["amount"] == lines["amount"]).all():
        lines = in_cents
    return lines.with_columns(col(pl.String).str.replace(r"^[=+\-@\t\r]", "'$0"), date=format_dates(col("date")))


def add_close_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_argument(parser)
    add_through_flag(parser, required=True)
    add_leg_flag(parser)
    add_who_flag(parser, "who has prepared it")
    parser.add_argument("--approved-by", metavar="NAME", help="who has approved it")
    add_why_flag(parser)
    parser.add_argument("--reopen", action="store_true", help="open that period again; needs --why")


def close_period(options: argparse.Namespace) -> int:
    if options.reopen and options.why is None:
        options.parser.error("--reopen needs --why")
    store = open_one_store(options)
    signature = select_given(options, ("who", "approved_by", "why"))
    if options.reopen:
        store.reopen_period(options.through, **signature)
        print(f"The period through {options.through} is open again. Its close stays in the log of decisions.")
    else:
        store.close(options.through, **signature)
        print(_format_statement(store, options.through))
    return EXIT_DONE
