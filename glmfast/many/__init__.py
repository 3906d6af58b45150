"""Many models of one design at once, and the bootstrap built on them."""

from glmfast.many.api import fit_many
from glmfast.many.fits import Fits
from glmfast.many.resampling import Bootstrap, bootstrap

__all__ = ["Bootstrap", "Fits", "bootstrap", "fit_many"]
