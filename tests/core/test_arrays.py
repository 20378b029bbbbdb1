"""Lists of ids."""

import random

import numpy as np
import pytest

from audit.core.arrays import places_of_ids


@pytest.mark.parametrize("kind", [np.int32, np.int64, np.uint16])
def test_special_ids_are_found_wherever_they_lie_in_the_vocabulary(kind):
    chance = random.Random(0)
    for _ in range(300):
        size = chance.choice([3, 40, 65_536])
        wanted = [chance.choice([0, size - 1, size + 9, chance.randrange(size)]) for _ in range(chance.randrange(5))]
        ids = [chance.choice([*wanted, chance.randrange(size)]) % size for _ in range(chance.randrange(30))]
        ids += [] if kind is np.uint16 else [-100, -1]
        assert places_of_ids(np.array(ids, kind), wanted).tolist() == [
            at for at, own in enumerate(ids) if own in wanted
        ]
