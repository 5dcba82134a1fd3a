"""The seeds of the purpose keys. A changed seed changes every result that depends on it."""

import pytest

from composite.runtime import rng

RELEASED_SEEDS = {
    "WEIGHTS": 10414546211841405496,
    "PATCHES": 3436832012712366057,
    "EPOCH": 4391540479169380772,
    "GRAPH": 12966199469405274437,
    "GRAPH_EXEMPLARS": 1502973434265109692,
    "BASE_EXEMPLARS": 604330890574179441,
    "INCREMENT": 16177728157985260983,
    "ADAPTER": 14479736993649845,
    "WORKING_SET": 18136712952703848984,
    "EXPORT": 8421559110221553701,
    "SHOTS": 3073317984338016599,
    "CLASS_ORDER": 4027001886471309348,
    "HELD_OUT": 7888954153052729498,
    "TEST": 7766468298770573822,
    "UPDATE_HOLDOUT": 12729692596395266250,
    "ACCURACY_CHANGE": 12803847100187685234,
    "REFERENCE_ROWS": 14628383145653718859,
    "FINE_TUNING": 14618864260810261439,
    "EPISODES": 9519003399303615307,
    "NEW_NETWORK": 2497069620265143317,
}


@pytest.mark.parametrize(("name", "expected"), RELEASED_SEEDS.items())
def test_key_seed_matches_release(name, expected):
    assert rng.create_generator(getattr(rng, name)).initial_seed() == expected


def test_compound_key_seed_matches_release():
    assert rng.create_generator(0, rng.EPOCH, 3).initial_seed() == 1856370175611221159


def test_released_seeds_cover_all_keys():
    assert {name for name in vars(rng) if name.isupper()} == set(RELEASED_SEEDS)
