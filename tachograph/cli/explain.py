from typing import Any

import click
from click.core import ParameterSource

from captures.prompts.parts import Prompt
from captures.prompts.sizes import Part
from captures.prompts.stored import prompt_of
from captures.store import Location, Store
from tachograph.cli.damage import with_store
from tachograph.cli.options import (
    count,
    json_option,
    option,
    secret,
    session_argument,
    source_of,
    store_options,
    switch,
)
from tachograph.cli.output import print_json, print_sections
from tachograph.views.explanation import explanation_of, explanation_view
from tachograph.views.facts import SessionFacts
from tachograph.views.privacy import Privacy
from tachograph.views.session import session_facts
from tachograph.views.turn_view import stored_turn


@click.command("explain")
@session_argument(default="last")
@count("--turn", "Explain this turn alone.")
@click.option(
    "--backend", multiple=True, metavar="[NAME=]URL", help="Have llama-server or vLLM count the prompt's parts."
)
@secret("--backend-key")
@switch("--redact", "Leave out all conversation text, and keep the figures.")
@option("--mask/--no-mask", default=True, help="Mask credentials. Default: yes.")
@json_option
@store_options
def command(captures: Location, **options: Any) -> int:
    """Say why SESSION was slow or failed, and what to change."""
    return with_store(captures, lambda store: _explain(store, options))


def _explain(store: Store, options: dict[str, Any]) -> None:
    session = store.catalog.resolve(options["session"])
    facts = session_facts(store, session, privacy := Privacy(options["redact"], options["mask"]), options["turn"])
    explanation = explanation_of(facts, options["turn"])
    explanation.add_prompt(facts, _prompt(store, session, facts, privacy, options))
    if options["as_json"]:
        print_json(explanation)
    else:
        print_sections(explanation_view(facts, explanation).sections)


def _prompt(
    store: Store, session: str, facts: SessionFacts, privacy: Privacy, options: dict[str, Any]
) -> Prompt | None:
    # The config file's `backend` is the proxy's. Only a typed one takes `explain` beyond the store.
    words = options["backend"] if source_of("backend") is ParameterSource.COMMANDLINE else ()
    if len(words) > 1:
        raise click.UsageError("a prompt is counted by one backend; give --backend once")
    last = facts.prompts.last if facts.prompts else None
    if not (number := options["turn"] or (words and last and last.turn)):
        return last
    stored, prompt = stored_turn(store, session, number)[0], None
    if words:
        from tachograph.cli.recount import recounted
        from tachograph.cli.targets import given_backend

        # The file's key belongs to the file's backend.
        key = None if source_of("backend_key") is ParameterSource.DEFAULT_MAP else options["backend_key"]
        prompt = recounted(store, stored, given_backend(words[0], key))
    if not (prompt := prompt or prompt_of(store, stored)):
        return None
    return privacy.applied_to(prompt, {part.name or "" for part in prompt.parts if part.part is Part.TOOL})
