"""Carbon from biovolume, by Menden-Deuer and Lessard 2000 (Limnology and Oceanography 45, 569).

The formulas are for single cells of protists. They do not hold for animals, and underestimate a chain or a colony.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Formula(NamedTuple):
    factor: float
    exponent: float


FORMULAS = {"diatom": Formula(0.288, 0.811), "protist": Formula(0.216, 0.939)}


def compute_carbon_pg(formula: str, biovolume_um3: ArrayLike) -> NDArray[np.float64]:
    """Return each cell's carbon in picograms. The formulas are nonlinear, so `biovolume_um3` must not be a sum."""
    factor, exponent = FORMULAS[formula]
    return factor * np.asarray(biovolume_um3, np.float64) ** exponent
