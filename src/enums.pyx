"""The enumerations of codes.pxd, for Python. They are the same at every instruction-set level."""

include "codes.pxd"
