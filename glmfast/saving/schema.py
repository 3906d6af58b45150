"""What a saved model holds; docs/saving.md says what each key means.

Users' files depend on these keys and types. Any change needs a new `VERSION` and a migration from the last. Nothing
here refers to the objects in memory, which are free to change.
"""

from typing import Annotated, Any, Literal, TypedDict

import numpy as np

FORMAT, VERSION = "glmfast model", 2

# Each with its type of element and its number of dimensions.
Vector = Annotated[np.ndarray, np.float64, 1]
Matrix = Annotated[np.ndarray, np.float64, 2]
Matrices = Annotated[np.ndarray, np.float64, 3]
Positions = Annotated[np.ndarray, np.int32, 1]
Mask = Annotated[np.ndarray, np.bool_, 1]

Label = str | int | float | bool
Labels = tuple[Label, ...]
Names = tuple[str, ...]


class PowerLink(TypedDict):
    power: float


class EstimatedParameter(TypedDict):
    value: float
    se: float
    note: str
    drift: tuple[float, ...]


class SavedFamily(TypedDict):
    name: str
    link: str | PowerLink
    arguments: dict[str, Any]
    own_code: bool
    estimated: EstimatedParameter | None


class MatrixDesign(TypedDict):
    kind: Literal["matrix"]
    intercept: bool
    names: Names | None
    required: tuple[Literal["offset", "exposure"], ...]


class SavedAtom(TypedDict):
    text: str
    is_name: bool
    inputs: Names


class SavedColumns(TypedDict):
    suffixes: Names
    omitted: int
    table: Matrix | None


class SavedCoding(TypedDict):
    full: SavedColumns
    reduced: SavedColumns | None
    levels: Labels | None
    base: int


class SavedVariable(TypedDict):
    name: str
    kind: Literal["number", "boolean", "time", "factor"]
    levels: Labels | None
    base: Label | None
    low: float | None
    high: float | None
    unit: Literal["s", "ms", "us", "ns"] | None


class ScaleState(TypedDict):
    ddof: float
    center: float | np.ndarray | None
    scale: float | np.ndarray | None


class PolynomialState(TypedDict):
    alpha: dict[int, float]
    norms2: dict[int, float]


class BSplineState(TypedDict):
    lower_bound: float
    upper_bound: float
    knots: list[float]


class CubicSplineState(BSplineState):
    constraints: np.ndarray | None
    cyclic: bool


class SmoothState(TypedDict):
    knots: tuple[tuple[float, ...], ...]  # this and the next have one for each variable
    cyclic: tuple[bool, ...]
    sign: int  # of the slope that the curve is held to, or 0
    table: Matrix  # from the products of the B-splines to the columns
    penalties: Matrix


class BandState(TypedDict):
    breaks: list[float]


STATES: dict[str, type] = {
    **dict.fromkeys(("center", "scale", "standardize"), ScaleState),
    "poly": PolynomialState,  # but empty for raw powers
    "cut": BandState,
    **dict.fromkeys(("bs", "ns"), BSplineState),
    **dict.fromkeys(("cr", "cs", "cc"), CubicSplineState),
    **dict.fromkeys(("s", "te"), SmoothState),
}


class SavedGrouping(TypedDict):
    name: str
    levels: tuple[list[Any], ...]  # for each factor of the term, its label in each level
    effects: Matrix
    probe: Vector | None


class SavedGroupTerm(TypedDict):
    factors: tuple[SavedAtom, ...]
    terms: tuple[tuple[int, ...], ...]
    intercept: bool
    random: bool
    correlated: bool


class SavedPart(TypedDict):
    name: Literal["zero", "dispersion"]
    formula: str
    terms: tuple[tuple[int, ...], ...]
    intercept: bool


class TableDesign(TypedDict):
    kind: Literal["table"]
    formula: str | None
    intercept: bool
    response: tuple[SavedAtom, ...]
    outcomes: Labels | None
    atoms: tuple[SavedAtom, ...]
    labels: Names
    codings: tuple[SavedCoding, ...]
    terms: tuple[tuple[int, ...], ...]
    offsets: tuple[SavedAtom, ...]
    groups: tuple[SavedGroupTerm, ...]
    parts: tuple[SavedPart, ...]
    arguments: dict[Literal["weights", "freq_weights", "offset", "exposure"], str | None]
    variables: tuple[SavedVariable, ...]
    constants: dict[str, Any]
    states: dict[str, dict[str, Any]]  # a built-in transform's is one of STATES
    functions: Names
    all_levels: bool
    exact_text: bool | None  # None only on the way from format 1


class SavedBasis(TypedDict):
    columns: Positions
    shift: Vector | None
    replaced: Positions | None
    combinations: Matrix | None


class SavedCompact(TypedDict):
    own: Vector
    loadings: Matrix


class SavedCovariance(TypedDict):
    basis: SavedBasis
    matrix: Matrix | SavedCompact


class SavedFreedom(TypedDict):
    whitening: Matrix
    df: Vector
    least_df: float


class SavedRobust(SavedCovariance):
    name: str
    n_clusters: tuple[int, ...]
    cr2: SavedFreedom | None
    unseen: tuple[Matrix, ...]


class SavedAliasing(TypedDict):
    probe: Vector
    dependent: tuple[int, ...]


class SavedBoundary(TypedDict):
    n_rows: int
    first_rows: tuple[int | str, ...]


class SavedSeparation(TypedDict):
    n_rows: int
    unbounded: Mask
    probe: Vector


class SavedSmoothing(TypedDict):
    ridge: Vector
    edf: Vector
    ranks: Vector
    metrics: tuple[Matrix, ...]
    dispersion: float


class SavedAbsorption(TypedDict):
    n_singletons: float
    n_separated: float
    weight_per_level: float
    projections: tuple[Matrix, ...]
    variances: Vector | None
    corrected: bool


class SavedData(TypedDict):
    response: str
    nobs: float
    n_dropped: int
    weightings: tuple[Literal["weights", "trials", "freq_weights"], ...]
    fractional_trials: bool
    response_checksum: float | None
    weights_checksum: float | None


class SavedFigures(TypedDict):
    deviance: float
    deviance_rounding: float
    at_a_pole: bool | None
    pearson_chi2: float
    null_deviance: float | None
    llf: float | None
    distribution_dispersion: float | None
    eta_min: float
    eta_max: float
    n_iter: int


class SavedRandom(TypedDict):
    variances: tuple[Matrix, ...]
    errors: tuple[Matrix, ...]
    singular: Names
    n_variances: int
    dispersion: float
    llf: float
    n_nodes: int
    reml: bool
    changes: Matrices | None
    confounded: Names
    doubtful: bool


class SavedFit(TypedDict):
    basis: SavedBasis
    coef: Vector
    df_effects: int
    absorption: SavedAbsorption | None
    smoothing: SavedSmoothing | None
    n_equations: int
    pinned: tuple[int, ...]
    covariance: SavedCovariance
    robust: SavedRobust | None
    random: SavedRandom | None
    data: SavedData
    figures: SavedFigures
    method: str | None
    observed_information: bool
    no_inference: str | None
    failure: str | None
    aliasing: SavedAliasing | None
    boundary: SavedBoundary | None
    separation: SavedSeparation | None


class SavedSeveral(TypedDict):
    n_columns: int
    matrices: dict[str, Names]
    symmetric: bool
    limits: dict[str, Literal["separation", "no inflation", "poisson"]]


class Document(TypedDict):
    format: str
    version: int
    written_by: str
    family: SavedFamily
    names: Names
    params: Vector
    design: MatrixDesign | TableDesign
    groupings: tuple[SavedGrouping, ...]
    several: SavedSeveral | None
    fit: SavedFit | None
