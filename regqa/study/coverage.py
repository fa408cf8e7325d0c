"""Which registrations to add when those at hand close too few loops."""

from regqa.core.messages import some_of
from regqa.study.survey import Survey


def missing_for_loops(atlases: list[str], targets: list[str], pairs: set[tuple[str, str]]) -> list[tuple[str, str]]:
    """Few (moving, fixed) pairs to add so that every atlas's registration onto every other scan lies in a loop."""
    pairs, added = set(pairs), []
    everyone = list(dict.fromkeys(atlases + targets))  # atlases first: a pair with an atlas serves many loops
    for atlas in atlases:
        for target in everyone:
            if target == atlas:
                continue
            # When an atlas plays the target, loops must not start from it; these start from `atlas`.
            fewest: list[tuple[str, str]] | None = None
            for third in everyone:
                if third not in (atlas, target):
                    lacking = [leg for leg in ((atlas, target), (target, third), (third, atlas)) if leg not in pairs]
                    fewest = lacking if fewest is None or len(lacking) < len(fewest) else fewest
                    if not fewest:
                        break
            pairs.update(fewest or [])
            added += fewest or []
    return added


def advice_on_loops(survey: Survey, pairs: set[tuple[str, str]], most: int = 40) -> str:
    """One line that names the registrations to add, or nothing if there are enough."""
    ids = survey.cohort.ids
    missing = missing_for_loops(
        [ids[atlas] for atlas in survey.cohort.atlases], [ids[target] for target in survey.targets], pairs
    )
    if not missing:
        return ""
    listed = some_of([f"{moving} -> {fixed}" for moving, fixed in missing], most)
    return f"these registrations close too few loops; add {len(missing):,} (moving -> fixed): {listed}"
