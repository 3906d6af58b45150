"""The text of a formula as terms over atoms. An atom is one name or call, such as ``lot`` or ``log(conc)``.

formulaic splits the text and does the algebra of terms.
"""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize

from glmfast.data.design import MAX_COLUMNS
from glmfast.formula.algebra import SelfProduct, expand
from glmfast.formula.bars import split_bars
from glmfast.formula.syntax import annotate, mask, read_python, spelt, unmask, unparse, unreadable
from glmfast.formula.transforms import SMOOTHS


def _is_random(tree: ast.expr) -> bool:
    match tree:
        case ast.Call(ast.Name("s"), [_], [ast.keyword("bs", ast.Constant("re"))]):
            return True
    return False


class Atom:
    """A name or an expression, as its coefficients are labelled."""

    def __init__(self, text: str, tree: ast.expr, is_name: bool = False, own_factor: bool = False) -> None:
        self.text, self.is_name = text, is_name
        self.own_factor = own_factor  # whether factor() is the caller's function, and not R's name for C()
        self.wrapper: str | None = None  # "C" or "offset"
        self.call: Any = None  # the whole of C(...), for its options
        wrappers = {"C": "C", "offset": "offset"} | ({} if own_factor else {"factor": "C"})
        self.is_random = _is_random(tree)  # s(g, bs="re") is a factor, each of whose levels has a penalised column
        wrappers |= {"s": "C"} if self.is_random else {}
        if isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name) and tree.func.id in wrappers:
            if not tree.args or (tree.func.id == "offset" and len(tree.args) + len(tree.keywords) > 1):
                raise ValueError(f"{text} needs one column or expression, as in {tree.func.id}(x).")
            self.wrapper, self.call, tree = wrappers[tree.func.id], tree, tree.args[0]
        self.tree: Any = tree  # each node has `key`, its text, and `path`, its dotted name or None

    def __reduce__(self) -> tuple[Any, ...]:
        return parse_atom, (self.text, self.is_name, self.own_factor)

    def __repr__(self) -> str:
        return self.text


class GroupTerm(NamedTuple):
    """Effects for each level of a factor, or of an interaction of factors."""

    factors: tuple[Atom, ...]
    terms: tuple[tuple[int, ...], ...] = ()  # the random slopes, as in `Parsed`
    intercept: bool = True
    random: bool = False  # if not, the effects are absorbed
    correlated: bool = True

    @property
    def name(self) -> str:
        return ":".join(map(repr, self.factors))


class OtherPart(NamedTuple):
    """The formula of another linear predictor, such as that of ``zero="~ z"``."""

    name: str
    formula: str
    terms: tuple[tuple[int, ...], ...]  # positions in `Parsed.atoms`
    intercept: bool


class Parsed(NamedTuple):
    """The right-hand side of a formula."""

    atoms: tuple[Atom, ...]
    terms: tuple[tuple[int, ...], ...]  # positions in `atoms`, without the intercept
    offsets: tuple[Atom, ...]
    intercept: bool
    groups: tuple[GroupTerm, ...] = ()
    parts: tuple[OtherPart, ...] = ()

    @property
    def absorbs(self) -> bool:
        """Whether absorbed effects take the place of the intercept."""
        return any(not group.random for group in self.groups)

    @property
    def grouping_factors(self) -> tuple[Atom, ...]:
        return tuple(atom for group in self.groups for atom in group.factors)

    @property
    def predictors(self) -> tuple[Atom, ...]:
        """The atoms that prediction evaluates."""
        return (*self.atoms, *self.offsets, *self.grouping_factors)


Words = tuple[Atom | str, ...]


class GroupWords(NamedTuple):
    """The words of a `bars.Bar`."""

    factors: Words
    slopes: Words | None
    correlated: bool


class Sides(NamedTuple):
    """A formula split into its response and the words of its right-hand side."""

    response: tuple[Atom, ...]  # two for successes and failures
    words: Words
    groups: tuple[GroupWords, ...] = ()


@lru_cache(maxsize=4096)
def parse_atom(text: str, is_name: bool = False, own_factor: bool = False) -> Atom:
    """Parse one name, or one Python expression in which names may stand between backticks."""
    if is_name:
        return Atom(text, annotate(ast.Name(text), []), is_name=True)
    tree, names = read_python(text)
    return Atom(unparse(tree, names), annotate(tree, names), own_factor=own_factor)


@lru_cache(maxsize=512)
def split_formula(formula: str) -> Sides:
    """Find the response and the atoms."""
    masked, quoted = mask(formula)
    left, tilde, right = masked.partition("~")
    if not (tilde and left.strip() and right.strip()):
        raise ValueError(f"A formula needs a response, a tilde and terms, as in 'y ~ x' or 'y ~ 1'; got {formula!r}.")
    right, bars = split_bars(right)

    def words(text: str) -> Words:
        return tuple(_words(text, quoted))

    try:
        groups = [GroupWords(words(own), words(slopes) if slopes else None, joint) for own, slopes, joint in bars]
        return Sides(_response(unmask(left.strip(), quoted)), words(right), tuple(groups))
    except FormulaicError as error:
        raise unreadable(formula, error) from None


@lru_cache(maxsize=512)
def parse_terms(formula: str, others: tuple[str, ...] = ()) -> Parsed:
    """Expand the right-hand side, in which a dot stands for the columns `others`."""
    response, words, groups = split_formula(formula)
    parsed = _expand(formula, response, words, others)
    for group in groups:
        parsed = _with_group(formula, parsed, response, group)
    return _with_penalised_effects(parsed) if groups and any(map(_calls_a_smooth, parsed.atoms)) else parsed


def _calls_a_smooth(atom: Atom) -> bool:
    return atom.is_random or (not atom.wrapper and hasattr(atom.tree, "func") and atom.tree.func.path in SMOOTHS)


def _with_penalised_effects(parsed: Parsed) -> Parsed:
    """Beside a smooth, (1 | g) is the term s(g, bs="re"), and (0 + x | g) is its product with x."""
    atoms, terms = {atom.text: atom for atom in parsed.atoms}, list(parsed.terms)
    for group in (group for group in parsed.groups if group.random):
        effects = [()] * group.intercept + list(group.terms)
        if group.correlated and len(effects) > 1:
            raise ValueError(
                f"Beside a smooth, the random effects of {group.name} cannot be correlated. Write || in place of |."
            )
        factors = [parse_atom(f"s({spelt(atom.tree)}, bs='re')") for atom in group.factors]
        atoms |= {atom.text: atom for atom in factors if atom.text not in atoms}
        own = tuple(list(atoms).index(atom.text) for atom in factors)
        terms += [term for slope in effects if (term := (*own, *slope)) not in terms]
    absorbed = tuple(group for group in parsed.groups if not group.random)
    return parsed._replace(atoms=tuple(atoms.values()), terms=tuple(terms), groups=absorbed)


def _with_group(formula: str, parsed: Parsed, response: tuple[Atom, ...], words: GroupWords) -> Parsed:
    """Add the terms that one bar stands for, and any atoms that only their slopes use."""
    factors, slopes = (_expand(formula, response, part, ()) for part in (words.factors, words.slopes or ("1",)))
    if not factors.terms or factors.offsets or slopes.offsets or not (slopes.terms or slopes.intercept):
        raise ValueError(
            f"In {formula!r}, a '|' needs factors after it and an effect before it, as in 'y ~ x | firm' or "
            "'(1 + x | school)'. An offset goes among the ordinary terms."
        )
    parsed, terms = _with_atoms(parsed, slopes)
    groups = list(parsed.groups)
    for term in factors.terms:
        own = tuple(factors.atoms[k] for k in term)
        group = GroupTerm(own, terms, slopes.intercept, words.slopes is not None, words.correlated)
        if not any(other.name == group.name and other[1:] == group[1:] for other in groups):
            groups.append(group)
    return parsed._replace(groups=tuple(groups))


def _with_atoms(parsed: Parsed, other: Parsed) -> tuple[Parsed, tuple[tuple[int, ...], ...]]:
    """Add the atoms of another formula, and give its terms as positions among them all."""
    atoms = {atom.text: atom for atom in parsed.atoms}
    atoms |= {atom.text: atom for atom in other.atoms if atom.text not in atoms}
    terms = tuple(tuple(list(atoms).index(other.atoms[k].text) for k in term) for term in other.terms)
    return parsed._replace(atoms=tuple(atoms.values())), terms


def whole_formula(formula: str, name: str, part: object) -> str:
    """The one-sided formula of another predictor, with the response of the main one."""
    if not isinstance(part, str) or not part.lstrip().startswith("~"):
        error = ValueError if isinstance(part, str) else TypeError
        raise error(f"{name} must be a formula with no response, such as '~ x' or '~ 1'; not {part!r:.60}.")
    masked, quoted = mask(formula)
    return unmask(masked.partition("~")[0], quoted) + part.lstrip()


def with_part(parsed: Parsed, name: str, text: str, part: Parsed) -> Parsed:
    """Add another linear predictor, given its one-sided formula and that formula's terms."""
    if part.offsets or part.groups or not (part.terms or part.intercept):
        raise ValueError(f"{name}={text!r} needs an intercept or a term, and can have no offset() and no '|'.")
    parsed, terms = _with_atoms(parsed, part)
    return parsed._replace(parts=(*parsed.parts, OtherPart(name, text, terms, part.intercept)))


def _expand(formula: str, response: tuple[Atom, ...], words: Words, others: tuple[str, ...]) -> Parsed:
    atoms: dict[str, Atom] = {}
    numbers: dict[str, str] = {}

    def spell(word: Atom | str) -> str:
        if word == ".":
            return "(" + " + ".join(spell(parse_atom(name, True)) for name in others) + ")"
        if isinstance(word, str):
            return word
        first = atoms.setdefault(numbers.setdefault(word.text, f"a{len(numbers)}"), word)
        if first.is_name != word.is_name and first.tree.path != word.tree.path:
            raise ValueError(f"{word} is both a column's name and an expression in {formula!r}. Rename the column.")
        return numbers[word.text]

    if "." in words and not others:
        raise ValueError(f"The dot in {formula!r} stands for the table's other columns, and there are none.")
    text = " ".join(map(spell, words))
    if len(atoms) > MAX_COLUMNS:  # expanding so many takes minutes
        subtracted = set(re.findall(r"a\d+", text.partition("-")[2]))
        if len(atoms) - len(subtracted) > MAX_COLUMNS:
            raise ValueError(
                f"The formula has {len(atoms):,} variables, and a model can have {MAX_COLUMNS:,} coefficients. "
                "Leave some out."
            )
    if "." in words and len(others) == 1:  # all the interactions of one column are just that column
        text = re.sub(r"(\(a\d+\)) (?:\*\*|\^) \d+", r"\1", text)
    try:
        terms = expand(text)
    except SelfProduct as product:
        base = " * ".join(_in_code(atoms[name]) for name in product.factors if name in atoms)
        base = base if len(product.factors) == 1 else f"({base})"
        raise ValueError(
            f"In {formula!r}, {base} is crossed with itself, which adds no term. For its power, write "
            f"I({base}**{product.power}), or use poly(). Outside I(), ** and * make interactions."
        ) from None
    except (FormulaicError, TypeError) as error:
        raise unreadable(formula, error) from None
    if any(name not in atoms and name != "1" for term in terms for name in term):
        raise ValueError(f"A number cannot multiply a term in {formula!r}. Put arithmetic inside I(), as in I(2 * x).")
    if len(response) == 1 and [numbers.get(response[0].text)] in terms:
        raise ValueError(
            f"The response {response[0]} is also a term of {formula!r}. Remove it from the right-hand side."
        )
    _check_subtractions(formula, words)
    products = [[atoms[name] for name in term if name != "1"] for term in terms]
    parsed = _collect([term for term in products if term], intercept=["1"] in terms)
    for atom in atoms.values():
        if atom.wrapper == "offset" and atom not in parsed.offsets:  # R would add it all the same
            raise ValueError(f"An offset cannot be subtracted. For its negative, write + offset(-({atom.tree.key})).")
    return parsed


def _in_code(atom: Atom) -> str:
    return spelt(atom.tree) if atom.is_name else atom.text


def _check_subtractions(formula: str, words: Sequence[Atom | str]) -> None:
    """Refuse the numbers that formulaic would pass over in silence, as in (x - 1) and x - 2."""
    depth, symbols = 0, [word if isinstance(word, str) else "" for word in words]
    for before, word in pairwise(["", *symbols]):
        depth += (word == "(") - (word == ")")
        subtracted = before.endswith("-") and word[:1].isdigit()
        if subtracted and word not in ("0", "1"):
            raise ValueError(f"A number cannot be subtracted in {formula!r}. Put arithmetic inside I(): I(x - {word}).")
        if depth and (subtracted or word == "0"):
            raise ValueError(
                f"The intercept cannot be removed inside brackets, in {formula!r}. Put '- 1' outside them, "
                "or for arithmetic write I(x - 1)."
            )


def _collect(terms: list[list[Atom]], intercept: bool) -> Parsed:
    offsets = [term for term in terms if any(atom.wrapper == "offset" for atom in term)]
    for term in offsets:
        if len(term) > 1:
            raise ValueError(f"An offset has no coefficient, so it cannot interact: {':'.join(map(repr, term))}.")
    titles = Counter(":".join(map(repr, term)) for term in terms)
    if repeated := [title for title, count in titles.items() if count > 1]:
        raise ValueError(f"{repeated[0]} is both a column's name and an interaction. Rename the column.")
    positions: dict[Atom, int] = {}
    numbered = [tuple(positions.setdefault(a, len(positions)) for a in term) for term in terms if term not in offsets]
    return Parsed(tuple(positions), tuple(numbered), tuple(term[0] for term in offsets), intercept)


def _words(masked: str, quoted: list[str]) -> Iterator[Atom | str]:
    for token in tokenize(masked):
        text, kind = unmask(token.token, quoted), token.kind.value  # type: ignore[union-attr]
        if kind == "python":
            yield from _without_by(parse_atom(text))
        elif kind == "name":
            if text[0] in "'\"":
                raise ValueError(f"A formula quotes a column's name with backticks: `{text[1:-1]}`, not {text}.")
            yield parse_atom(text[1:-1] if text[0] == text[-1] == "`" else text, True)
        elif kind == "operator" and ("|" in text or "~" in text):
            raise ValueError(
                "A formula has one tilde. A '|' comes before the factors to absorb, as in 'y ~ x | firm', or in random "
                "effects that are added to the other terms, as in 'y ~ x + (1 | school)'."
            )
        else:
            yield "%in%" if text == "in" else text


def _without_by(atom: Atom) -> Iterator[Atom | str]:
    """The smooth s(x, by=g) is the interaction s(x):g."""
    call = atom.tree
    smooth = _calls_a_smooth(atom) and not atom.is_random
    options = {each.arg: each.value for each in call.keywords} if smooth else {}
    if (by := options.pop("by", None)) is None:
        yield atom
        return
    if not by.path and isinstance(by, ast.Constant):
        raise ValueError(f"In {atom.text}, by= takes a column without quotes, as in s(x, by=region).")
    others = [*map(spelt, call.args), *(f"{name}={spelt(value)}" for name, value in options.items())]
    yield from ("(", parse_atom(f"{call.func.path}({', '.join(others)})"), ":")
    yield from (parse_atom(by.path, True) if by.path else parse_atom(by.key), ")")


def _response(text: str) -> tuple[Atom, ...]:
    """The left-hand side is arithmetic, but for a sum of two, which gives successes and failures."""
    if re.fullmatch(r"[\w.]+|`[^`]+`", text):
        return (parse_atom(text.strip("`"), True),)
    tree, names = read_python(text)
    parts = [tree]
    if isinstance(tree, ast.Set) and len(tree.elts) == 1:
        parts = tree.elts
    elif isinstance(tree, ast.Call) and getattr(tree.func, "id", None) == "cbind":
        parts = tree.args
    elif isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Add):
        parts = [tree.left, tree.right]
        if isinstance(getattr(tree.left, "op", None), ast.Add) or any(isinstance(p, ast.Constant) for p in parts):
            parts = []
    if len(parts) not in (1, 2):
        raise ValueError(f"The response {text!r} is not 'successes + failures'. For a sum, write I({text}).")
    return tuple(parse_atom(unparse(part, names)) for part in parts)
