"""What a column of text holds, judged by the shapes of all its values, and those values typed."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from suffice.engines.columns import each_chunk
from suffice.engines.files.options import Csv, option
from suffice.engines.session import fetched, literal, session
from suffice.errors import DataError, counted
from suffice.expr.nodes import Kind
from suffice.model.schema import UNKNOWN_ZONE, Column

_SPACE = "[ '\u00a0\u202f]"
_POWER = r"([eE][+-]?\d+)?"
_TIME = r"([ :]\d{1,2}:\d\d(:\d\d(\.\d+)?)?( ?(?i:[AP]M))?)?"
_OFFSET = r" ?(Z|UTC|[+-]\d\d(:?\d\d)?)"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]{0,6}"
# What programs and people write for a missing value. It is no reason to take numbers for a factor.
_MISSING_CODES = r"(?i:\.[a-z_]?|-+|\?|n/?a|n\.a\.|null|none|missing|\\N|<NA>|NaT|#[a-z/0]+[!?]?)"
_NUMBERS = {  # The first that matches counts.
    "padded": r"0\d+",
    "long": r"[+-]?\d{16,}",
    "whole": r"[+-]?\d+",
    "plain": rf"[+-]?(\d+{_POWER}|(?i:inf|infinity|nan)|\d{{1,3}}({_SPACE}\d{{3}})+)",
    "point or thousands": r"[+-]?[1-9]\d{0,2}\.\d{3}",
    "comma or thousands": r"[+-]?[1-9]\d{0,2},\d{3}",
    ".": rf"[+-]?((\d+\.\d*|\.\d+){_POWER}|[1-9]\d{{0,2}}((,|{_SPACE})\d{{3}})+(\.\d*)?)",
    ",": rf"[+-]?((\d+,\d*|,\d+){_POWER}|[1-9]\d{{0,2}}((\.|{_SPACE})\d{{3}})+(,\d*)?)",
}
_UNIT = r"\pL[\pL/²³]{0,5}"
_DECORATED = rf"[-+(]?[$€£¥]? ?-?\d[\d,]*((\.\d+)?( ?[%€)-]| {_UNIT})?|\.\d+{_UNIT})"
_DATES = {
    "iso": rf"\d{{4}}[-/]\d\d?[-/]\d\d?([ T]\d\d?:\d\d(:\d\d(\.\d+)?)?({_OFFSET})?)?",
    "year": rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?{_TIME}",
    "day or month": rf"(0?[1-9]|1[0-2])[-/](0?[1-9]|1[0-2])[-/]\d{{4}}{_TIME}",
    "day": rf"\d\d?[-/.](0?[1-9]|1[0-2])[-/.]\d{{4}}{_TIME}",
    "month": rf"\d\d?[-/]\d\d?[-/]\d{{4}}{_TIME}",
    "named": rf"(\d\d?[- ]?{_MONTH}[- ]?|{_MONTH} \d\d?,? )\d{{4}}{_TIME}",
    # Dates still, but only the user can say what they mean.
    "unclear": (
        rf"(\d\d?[-/.]\d\d?[-/.]\d\d|\d\d?[- ]?{_MONTH}[- ]?\d\d){_TIME}"
        r"|(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})[ T,]+\d\d?[:.].*"
    ),
}
_CLOCKS = [" %H:%M", " %H:%M:%S", " %H:%M:%S.%f", ":%H:%M:%S"]
_CLOCKS += [f" %I:%M{rest}{space}%p" for rest in ("", ":%S", ":%S.%f") for space in (" ", "")]
_FORMATS = {
    "year": [f"%Y{mark}%m{mark}%d" for mark in "/-."],
    "day": [f"%d{mark}%m{mark}%Y" for mark in "/.-"],
    "month": [f"%m{mark}%d{mark}%Y" for mark in "/-"],
    "named": [
        form.replace("%b", month)
        for month in ("%b", "%B")
        for form in ("%d %b %Y", "%d-%b-%Y", "%d%b%Y", "%b %d, %Y", "%b %d %Y")
    ],
}
_SHAPES = {
    **_NUMBERS,
    "truth": "(?i:true|false)",
    **_DATES,
    "decorated": _DECORATED,
    "code": _MISSING_CODES,
}
_ANY_SHAPE = "^(" + "|".join(_SHAPES.values()) + ")$"
_SAMPLE = 4_096
_VALUE = "replace(trim(c0), '\u2212', '-')"  # With a hyphen for the typographic minus sign.


@dataclass(frozen=True, slots=True)
class Shape:
    distinct: int
    rows: int
    examples: list[str]


type Shapes = Mapping[str, Shape]


def usual_decimal(values: Iterable[str], delimiter: str) -> str | None:
    """The mark that a file's other numbers use, if that can be told."""
    marked = {value for value in values if "." in value or "," in value}
    shapes = {next((n for n, p in _NUMBERS.items() if re.fullmatch(p, v)), "") for v in marked}
    if marks := shapes & {".", ","}:
        return marks.pop() if len(marks) == 1 or delimiter != "," else "."
    return None if delimiter == ";" or "comma or thousands" in shapes else "."


def decimal_beside_numbers(values: Iterable[object]) -> str | None:
    """In a format that has real numbers, and gives them a point, unless its text casts doubt."""
    return "." if usual_decimal((v for v in values if isinstance(v, str)), ",") == "." else None


def _matches(pattern: str) -> str:
    return f"regexp_full_match(v, {literal(pattern)})"


def _any(tests: pa.Array | pa.ChunkedArray) -> bool:
    return bool(pc.any(tests).as_py())


@dataclass(frozen=True)
class WrittenColumn:
    """A column as it was written. `decimal` is the mark that its file's other numbers use."""

    name: str
    values: pa.ChunkedArray
    given: Csv
    decimal: str | None = "."

    def typed(self, kind: Kind | None = None) -> tuple[pa.ChunkedArray, Column]:
        """As the kind that it holds, or as the one that it is known to be."""
        if kind == "text" or (kind is None and self._is_words()):
            return self._words(), Column("text")
        if kind in (None, "real", "integer") and (plain := self._plain_numbers()) is not None:
            return self._without_codes(plain), Column("real")
        shapes = self._shapes()
        if kind == "integer":
            kind = "integer" if shapes.keys() <= {"padded", "long", "whole"} else "real"
        kind = kind or _kind(shapes)
        if kind == "date":
            return self._dates(shapes)
        if kind == "boolean":
            self._refuse_strays("true and false", shapes, ["truth", "whole"])
            return self._converted("try(v::BOOLEAN)"), Column(kind)
        if kind == "integer":
            self._refuse_strays("numbers", shapes, _NUMBERS)
            return self._without_codes(self._converted("try(v::DECIMAL(38, 0))")), Column(kind)
        if kind == "real":
            return self._without_codes(self._numbers(shapes)), Column(kind)
        return self._words(), Column("text")

    def numbers(self, thorough: bool) -> pa.ChunkedArray | None:
        """None if it holds anything else or, unless `thorough`, if that is slow to find out."""
        if not thorough:
            return self._plain_numbers()
        with suppress(DataError):
            return self.typed("real")[0]
        return None

    def _is_words(self) -> bool:
        """Whether values from all over the column are mostly of no shape at all."""
        step = len(self.values) // _SAMPLE + 1
        sample = pa.chunked_array([c[::step] for c in self.values.chunks], self.values.type)
        sample = pc.utf8_trim_whitespace(sample.unique().drop_null())
        with suppress(pa.ArrowInvalid):  # The pattern takes longer to compile than this to run.
            if pc.all(pc.is_finite(sample.cast(pa.float64()))).as_py():
                return False
        shaped = pc.or_(pc.match_substring_regex(sample, _ANY_SHAPE), self._is_absent(sample))
        words = len(sample) - (pc.sum(shaped).as_py() or 0)
        unusual = self.given.dates or _any(pc.match_substring(sample, "\u2212"))
        return 2 * words > len(sample) and (step == 1 or words > 1) and not unusual

    def _is_absent(self, values: pa.Array) -> pa.Array:
        return pc.is_in(values, pa.array(self.given.absent))

    def _words(self) -> pa.ChunkedArray:
        def plain(chunk: pa.Array) -> pa.Array:
            coded = chunk.dictionary_encode()
            words = pc.utf8_normalize(pc.replace_substring(coded.dictionary, "\u00a0", " "), "NFC")
            trimmed = pc.utf8_trim(words, " \t\r\n\0")
            # The reader has dealt with a bare NA, and a quoted one may be Namibia.
            padded = pc.and_(self._is_absent(trimmed), pc.not_equal(trimmed, words))
            cleaned = pc.if_else(pc.or_(padded, pc.equal(trimmed, "")), None, trimmed)
            unchanged = cleaned == coded.dictionary
            return coded if unchanged else cleaned.take(coded.indices).dictionary_encode()

        return each_chunk(plain, self.values, pa.dictionary(pa.int32(), pa.string()))

    def _plain_numbers(self) -> pa.ChunkedArray | None:
        """A bare cast, which is many times quicker, if no value needs anything more."""
        mark = self.given.decimal or self.decimal

        def cast(chunk: pa.Array) -> pa.Array:
            if mark != "." and _any(pc.match_substring(chunk, ".")):
                raise pa.ArrowInvalid("it may stand between thousands")
            numbers = (pc.replace_substring(chunk, ",", ".") if mark == "," else chunk).cast(
                pa.float64()
            )
            lengths = pc.binary_length(chunk)
            longest = pc.max(lengths).as_py() or 0
            if longest > 1 and pc.floor(numbers) == numbers:  # They could be codes or ids.
                padded = pc.and_(pc.starts_with(chunk, "0"), pc.greater(lengths, 1))
                suspects = chunk if longest > 15 else chunk.filter(padded)
                if _any(pc.match_substring_regex(suspects, r"^(0\d+|[+-]?\d{16,})$")):
                    raise pa.ArrowInvalid("they are not all plain numbers")
            return numbers

        def by_distinct(chunk: pa.Array) -> pa.Array:
            coded = chunk.dictionary_encode()
            return cast(coded.dictionary).take(coded.indices)

        repeats = len(self.values[:_SAMPLE].unique()) < _SAMPLE / 8
        try:
            return each_chunk(by_distinct if repeats else cast, self.values, pa.float64())
        except pa.ArrowInvalid:
            return None

    def _without_codes(self, numbers: pa.ChunkedArray) -> pa.ChunkedArray:
        """A number that marks a missing value does so however it is written."""
        words = (word.replace(",", ".") for word in self.given.absent)
        codes = [float(word) for word in words if re.fullmatch(r"[+-]?\d+\.?\d*", word)]

        def masked(chunk: pa.Array) -> pa.Array:
            absent = pc.is_in(chunk.cast(pa.float64(), safe=False), pa.array(codes))
            return pc.if_else(absent, None, chunk)

        return each_chunk(masked, numbers, numbers.type) if codes else numbers

    def _query(self, select: str, rest: str = "") -> pa.Table:
        """Over `v`, each value trimmed, which is NULL where it is missing."""
        absent = ", ".join(map(literal, self.given.absent))
        rows = f"SELECT CASE WHEN trim(c0) NOT IN ({absent}) THEN {_VALUE} END AS v FROM written"
        with session() as connection:
            connection.register("written", pa.table({"c0": self.values}))
            sql = f"WITH t AS ({rows}) SELECT {select} {rest or 'FROM t'}"
            return fetched(connection, sql, self.values.nbytes)

    def _shapes(self) -> Shapes:
        tests = {name: _matches(pattern) for name, pattern in _SHAPES.items()}
        if self.given.dates:
            stated = f"try_strptime(v, {literal(self.given.dates)}) IS NOT NULL"
            tests = {"stated": stated, **tests}
        branches = " ".join(f"WHEN {test} THEN '{name}'" for name, test in tests.items())
        found = self._query(
            f"CASE {branches} ELSE 'word' END, count(*), sum(n)::BIGINT, min(v, 4)",
            "FROM (SELECT v, count(*) AS n FROM t WHERE v IS NOT NULL GROUP BY 1) GROUP BY 1",
        )
        rows = zip(*(column.to_pylist() for column in found.columns), strict=True)
        return {shape: Shape(*rest) for shape, *rest in rows}

    def _converted(self, sql: str) -> pa.ChunkedArray:
        values, failed = self._query(f"{sql} AS typed, CASE WHEN typed IS NULL THEN v END").columns
        if failed.null_count < len(failed):
            raise DataError(
                f'column "{self.name}" holds an impossible date, or a number out of range: '
                f'"{failed.drop_null()[0]}". Correct it, or read the column as a factor with '
                f"{option('text', f'"{self.name}"')}."
            )
        return values

    def _refuse_strays(self, what: str, shapes: Shapes, fit: Iterable[str]) -> None:
        if not (strays := sorted(shapes.keys() - fit)):
            return
        rows, examples = sum(shapes[key].rows for key in strays), shapes[strays[-1]].examples
        quoted = [f'"{example[:60]}"' for example in examples]
        if strays[-1] in ("word", "code"):
            missing = option("missing", quoted[0])
            way_out = f"Correct that. If it marks a missing value, pass {missing}."
            if len(quoted) > 1:
                way_out += f" Several go in a list, as in missing=[{', '.join(quoted)}]."
        elif strays[-1] == "decorated":
            way_out = "Write plain numbers, with no unit and any minus sign in front."
        else:
            way_out = "Write them all one way, or collapse unlike files apart and add the cells."
        raise DataError(
            f'column "{self.name}" holds {what}, but something else in {counted(rows, "row")}, '
            f"such as {quoted[0]}. {way_out} If that row holds totals or a note, remove it. "
            f"If the column is a factor, pass {option('text', f'"{self.name}"')}."
        )

    def _numbers(self, shapes: Shapes) -> pa.ChunkedArray:
        seen = sorted((mark for mark in ".," if mark in shapes), key=lambda m: -shapes[m].rows)
        mark = self.given.decimal or (seen[0] if seen else self.decimal)
        unclear = [shape.examples[0] for key, shape in shapes.items() if key.endswith("thousands")]
        if mark is None and unclear:
            raise DataError(
                f'in column "{self.name}", the mark in "{unclear[0]}" could stand before decimals '
                f"or between thousands. Name the decimal mark, as in {option('decimal', '","')}."
            )
        fit = _NUMBERS.keys() - {"." if mark == "," else ","}
        self._refuse_strays(f'numbers with the decimal mark "{mark or "."}"', shapes, fit)
        thousands = _SPACE + (r"|\." if mark == "," else "|,")
        return self._converted(
            f"try(replace(regexp_replace(v, {literal(thousands)}, '', 'g'), ',', '.')::DOUBLE)"
        )

    def _dates(self, shapes: Shapes) -> tuple[pa.ChunkedArray, Column]:
        orders = [key for key in ("stated", "iso", *_FORMATS) if key in shapes]
        doubtful = shapes.get("unclear") or (None if orders else shapes.get("day or month"))
        if doubtful:
            raise DataError(
                f'in column "{self.name}", "{doubtful.examples[0]}" can be read as several dates. '
                f"Give the format, as in {option('dates', '"%d/%m/%Y"')}. "
                f"If the column is a factor, pass {option('text', f'"{self.name}"')}."
            )
        order = max(orders, key=lambda key: shapes[key].rows, default="iso")
        order = "year" if order == "iso" and "year" in shapes else order
        alike = {"day": "day or month", "month": "day or month", "year": "iso"}.get(order, order)
        like = f' like "{shapes[order].examples[0]}"' if orders else ""
        self._refuse_strays(f"dates{like}", shapes, [order, alike])
        if order == "iso":  # A cast to TIMESTAMP would ignore an offset such as +02.
            sql = (
                f"CASE WHEN regexp_matches(v, {literal(f':.*{_OFFSET}$')}) "
                "THEN try(v::TIMESTAMPTZ)::TIMESTAMP ELSE try(v::TIMESTAMP) END"
            )
        else:
            days = _FORMATS.get(order, [])
            formats = [*days, *(day + clock for day in days for clock in _CLOCKS)]
            sql = f"try_strptime(v, {literal(formats or [self.given.dates])})::TIMESTAMP"
        times = self._converted(sql)
        zone = self._zone() if order in ("iso", "stated") else None
        days_only = zone is None and times == pc.floor_temporal(times, unit="day")
        return times, Column("date", stored="day" if days_only else None, zone=zone)

    def _zone(self) -> str | None:
        """The offset that every time states, as pandas takes it."""
        offset = f"regexp_extract(v, {literal(rf':\d\d(\.\d+)?{_OFFSET}$')}, 2)"
        found = self._query(f"DISTINCT {offset}", "FROM t WHERE v IS NOT NULL")
        offsets = {"UTC" if text == "Z" else text for text in found.column(0).to_pylist()}
        return UNKNOWN_ZONE if len(offsets) > 1 else next(iter(offsets), "") or None


def _kind(shapes: Shapes) -> Kind:
    """A column is what most of its distinct values are, and then all of them must be."""

    def distinct(keys: Iterable[str]) -> int:
        return sum(shapes[key].distinct for key in keys if key in shapes)

    judged = shapes.keys() - {"code"}
    if judged == {"truth"}:
        return "boolean"
    if "padded" in judged and judged <= {"padded", "long", "whole"}:
        return "text"
    if "long" in judged and judged <= {"long", "whole"}:
        return "integer"
    # A few values such as 5% and 10% are levels. Many are numbers that need cleaning.
    numbers = distinct([*_NUMBERS, "decorated"])
    numbers = numbers if numbers > 20 else distinct(_NUMBERS)
    if 2 * numbers > distinct(judged) or not shapes:
        return "real"
    return "date" if 2 * distinct([*_DATES, "stated"]) > distinct(judged) else "text"
