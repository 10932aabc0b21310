"""``make reference`` writes the pages of commands and settings from the code. A test fails while either is stale."""

import inspect
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from counterfoil.api.cli import main as program
from counterfoil.api.variables import Variable

FOLDER = Path(__file__).parents[1] / "docs/reference"
NOTICE = "<!-- `make reference` writes this page from the code. Change the code, not the page. -->"
COMMON_FLAGS = ("--home", "--database-url", "--url", "--api-key", "--json")
TEST_VARIABLES = {
    "COUNTERFOIL_TEST_KAFKA": "`HOST:PORT` of a cluster to use in place of the Apache Kafka that the tests start on "
    "loopback. Tests that kill the broker or need its passwords still start their own.",
    "COUNTERFOIL_TEST_TOOLS": "Set to `download` to ignore the system's Postgres and other tools, and fetch them.",
    "COUNTERFOIL_TEST_FUZZ_SEED": "The seed of the cases in `tests/fuzz`. `make fuzz` sets it from `SEED`.",
    "COUNTERFOIL_TEST_FUZZ_SCALE": "How many times the usual number of cases to try. `make fuzz` sets it from `SCALE`.",
}


def contexts(parent: click.Context | None = None) -> Iterator[click.Context]:
    """One for each command and group, in the order of ``counterfoil --help``."""
    parent = parent or click.Context(program, info_name="counterfoil")
    for name, command in getattr(parent.command, "commands", {}).items():
        context = click.Context(command, parent, name)
        yield context
        yield from contexts(context)


def commands_page() -> str:
    every = list(contexts())
    common = next(context for context in every if set(COMMON_FLAGS) <= _options(context).keys())
    return _page(
        "Commands",
        "Every command, with the text of its `--help`. [The command line](cli.md) has the exit statuses and what the "
        "commands share, and [Settings](settings.md) has the environment variables.",
        _table(
            ("Command", "Does"),
            (
                (_link(one), _prose(one.command.get_short_help_str(200)))
                for one in every
                if one.command_path.count(" ") == 1
            ),
        ),
        "## Common flags",
        "Every command takes `--help` and, unless its section says otherwise, these:",
        _flags(common, (_options(common)[flag] for flag in COMMON_FLAGS)),
        *(block for context in every for block in _section(context)),
    )


def settings_page() -> str:
    flags: dict[str, click.Option] = {}
    readers = defaultdict(list)
    for context in contexts():
        for option in _options(context).values():
            if isinstance(option.envvar, str):
                flags.setdefault(option.envvar, option)
                readers[option.envvar].append(_link(context, "commands.md"))

    def row(name: str, option: click.Option) -> tuple[str, ...]:
        shared = option.opts[0] in COMMON_FLAGS
        where = "[Nearly all](commands.md#common-flags)" if shared else ", ".join(readers[name])
        several = " For several, put spaces between." if option.multiple else ""
        return f"`{name}`", _flag(option, click.Context(program)), where, _prose(option.help or "") + several

    return _page(
        "Settings",
        "Counterfoil is configured by environment variables and flags. Only the [gateway](gateway.md) has a "
        "configuration file.",
        "## Variables that have a flag",
        "The flag wins over the variable. [The command line](cli.md#which-log-a-command-uses) says how the first four "
        "combine.",
        _table(("Variable", "Flag", "Commands", "Meaning"), (row(*one) for one in flags.items())),
        "## Other variables",
        "For steps, see [signing keys](../how-to/keys.md), [the webhook](../how-to/monitor.md#send-alarms-to-a-webhook)"
        ", [Kafka](../how-to/kafka.md) and [single sign-on](../how-to/sign-in.md).",
        _table(("Variable", "Meaning"), ((f"`{variable}`", variable.value) for variable in Variable)),
        "## Variables of the tests",
        _table(("Variable", "Meaning"), ((f"`{name}`", meaning) for name, meaning in TEST_VARIABLES.items())),
    )


PAGES = {FOLDER / "commands.md": commands_page, FOLDER / "settings.md": settings_page}


def _section(context: click.Context) -> Iterator[str]:
    command, options = context.command, _options(context)
    yield f"{'#' * len(context.command_path.split())} {_name(context)}"
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        # To click, \b means that the lines below are already laid out.
        yield f"```text{paragraph[1:]}\n```" if paragraph.startswith("\b") else _prose(paragraph)
    if isinstance(command, click.Group):
        return
    yield f"```text\n{' '.join([context.command_path, *command.collect_usage_pieces(context)])}\n```"
    if own := [option for flag, option in options.items() if flag not in COMMON_FLAGS]:
        yield _flags(context, own)
    if len(taken := [f"`{flag}`" for flag in COMMON_FLAGS if flag in options]) < len(COMMON_FLAGS):
        yield f"Of the common flags, it takes only {', '.join(taken)}."


def _flags(context: click.Context, options: Iterable[click.Option]) -> str:
    return _table(("Flag", "Meaning"), ((_flag(option, context), _meaning(option)) for option in options))


def _flag(option: click.Option, context: click.Context) -> str:
    value = "" if option.is_flag else f" {option.make_metavar(context).removesuffix(' RANGE')}"
    return ", ".join(f"`{flag}{value}`" for flag in [*option.opts, *option.secondary_opts])


def _meaning(option: click.Option) -> str:
    sentences = [_prose(option.help or "")]
    sentences += ["Required."] * option.required + ["Can be repeated."] * option.multiple
    if option.show_default:
        sentences.append(f"Default: `{option.default}`.")
    if option.envvar:
        sentences.append(f"Also `{option.envvar}`.")
    return " ".join(filter(None, sentences))


def _options(context: click.Context) -> dict[str, click.Option]:
    return {one.opts[0]: one for one in context.command.params if isinstance(one, click.Option) and not one.hidden}


def _name(context: click.Context) -> str:
    return context.command_path.partition(" ")[2]


def _link(context: click.Context, page: str = "") -> str:
    return f"[`{_name(context)}`]({page}#{_name(context).replace(' ', '-')})"


def _prose(text: str) -> str:
    """Help text on one line, ending in a full stop, with flags and patterns as code so that Markdown leaves them be."""
    code = r"`[^`]*`|(?<![\w-])--(?:[a-z]+(?:-[a-z]+)*)?(?!\w)|COUNTERFOIL_\w+|'[^' ]*\*'|[\w.]+\*"
    line = re.sub(code, lambda found: f"`{found[0].strip('`')}`", " ".join(text.split()))
    return line and line.removesuffix(".") + "."


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _page(title: str, *blocks: str) -> str:
    return "\n\n".join([f"# {title}", NOTICE, *blocks]) + "\n"


def main() -> None:
    for path, write in PAGES.items():
        path.write_text(write())
        print(f"Wrote {path}")


if __name__ == "__main__":
    main()
