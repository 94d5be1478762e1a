"""Help that names the selection methods, so that a new one needs no edit here."""

import click


class NamingSelections(click.Option):
    """`{}` in the help stands for the methods. Their table needs NumPy, so it is imported only to show that help."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        from symplant.selection.methods import SELECTIONS

        record = super().get_help_record(ctx)
        return record and (record[0], record[1].replace("{}", ", ".join(SELECTIONS)))
