"""A device's idle and busy watts, as a latency model or a cluster file gives them."""

import re
from collections.abc import Mapping

from splitplan.errors import InputError
from splitplan.hardware.latency import POWER_FACTS
from splitplan.units import NUMBER

_MOST_WATTS = 1e6


def power_facts(given: Mapping[str, object], where: str) -> dict[str, str]:
    """Both figures as plain numbers, or neither."""
    texts = {key: str(given[key]).partition("#")[0].strip() for key in POWER_FACTS if key in given}
    facts = {key: text.removesuffix("W").removesuffix("w").strip() for key, text in texts.items()}
    for key, text in facts.items():
        if not re.fullmatch(NUMBER, text) or not 0 <= float(text) <= _MOST_WATTS:
            raise InputError(f"{where}: {key} must be watts, as in 2.5, not {texts[key]!r}.")
    if len(facts) == 1:
        raise InputError(f"{where}: give both idle_watts and busy_watts.")
    if facts and float(facts["busy_watts"]) < float(facts["idle_watts"]):
        raise InputError(f"{where}: busy_watts is below idle_watts.")
    return facts
