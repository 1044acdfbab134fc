"""Changes the literals of a TPC query, in the spirit of the suites' substitution parameters.

A rule goes by the column that a literal is compared with, and knows nothing of single queries.
Within a query, equal literals stay equal and different ones stay different.
"""

from __future__ import annotations

import re
from calendar import monthrange
from collections.abc import Callable, Container, Iterable
from datetime import date, timedelta
from random import Random

Rule = Callable[[str, Random], str]

ATTEMPTS = 20
QUANTITY_SPREAD = 0.05
CUTOFF_SPREAD_DAYS = 30

DATE = re.compile(r"(?<=')\d{4}-\d\d-\d\d(?=')")
QUARTER_YEAR = re.compile(r"(?<=')\d{4}(?=Q[1-4]')")
# In `1200 + 11` the base is the parameter, and the offset gives the range its length.
TERM = re.compile(r"(?P<base>-?\d+(?:\.\d+)?)(?P<offset>\s*[+-]\s*\d+(?:\.\d+)?)?")
_OPERAND = r"(?:'[^']*'|-?\d+(?:\.\d+)?(?:\s*[+-]\s*\d+(?:\.\d+)?)?)"


def vary(suite: str, sql: str, random: Random, seen: Container[str]) -> str | None:
    """The query with other literals, or None if the rules give no text that is not in `seen`."""
    for _ in range(ATTEMPTS):
        varied = sql
        for rule in RULES[suite]:
            varied = rule(varied, random)
        if varied != sql and varied not in seen:
            return varied
    return None


def _comparisons(column: str) -> re.Pattern[str]:
    return re.compile(
        rf"(?P<head>\b(?:{column})\s*(?P<operator>[<>=]+|between|in|(?:not\s+)?like)\s*\(?\s*)"
        rf"(?P<operands>{_OPERAND}(?:\s*(?:,|and)\s*{_OPERAND})*)",
        re.IGNORECASE,
    )


def _terms(sql: str, column: str) -> list[re.Match[str]]:
    found = _comparisons(column).finditer(sql)
    return [term for comparison in found for term in TERM.finditer(comparison["operands"])]


def _edit_operands(sql: str, column: str, edit: Callable[[str], str]) -> str:
    return _comparisons(column).sub(lambda found: found["head"] + edit(found["operands"]), sql)


def _edit_numbers(sql: str, column: str, edit: Callable[[str], str]) -> str:
    def edit_term(term: re.Match[str]) -> str:
        return edit(term["base"]) + (term["offset"] or "")

    return _edit_operands(sql, column, lambda operands: TERM.sub(edit_term, operands))


def _replace_words(sql: str, column: str, partners: dict[str, str]) -> str:
    longest_first = sorted(partners, key=len, reverse=True)
    word = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, longest_first))})(?!\w)")
    return _edit_operands(sql, column, lambda text: word.sub(lambda old: partners[old[0]], text))


def _pairing(members: Iterable[object], random: Random) -> dict[str, str]:
    texts = list(map(str, members))
    return dict(zip(texts, random.sample(texts, len(texts)), strict=True))


def _swap_words(column: str, members: str, unless_compared: str | None = None) -> Rule:
    """`members` are separated by commas."""

    def rule(sql: str, random: Random) -> str:
        if unless_compared and _comparisons(unless_compared).search(sql):
            return sql
        return _replace_words(sql, column, _pairing(members.split(","), random))

    return rule


def _swap_numbers(column: str, members: Iterable[object]) -> Rule:
    def rule(sql: str, random: Random) -> str:
        if _has_fixed_range(sql, column):
            return sql
        partners = _pairing(members, random)
        return _edit_numbers(sql, column, lambda number: partners.get(number, number))

    return rule


def _has_fixed_range(sql: str, column: str) -> bool:
    """Whether swapping the numbers could turn a range round, as in `BETWEEN 4 AND 10`."""
    return any(
        found["operator"].lower() == "between"
        and len({term["base"] for term in TERM.finditer(found["operands"])}) > 1
        for found in _comparisons(column).finditer(sql)
    )


def _scale_numbers(column: str) -> Rule:
    def rule(sql: str, random: Random) -> str:
        factor = 1 + random.uniform(-QUANTITY_SPREAD, QUANTITY_SPREAD)

        def scaled(number: str) -> str:
            return f"{float(number) * factor:.{len(number.partition('.')[2])}f}"

        return _edit_numbers(sql, column, scaled)

    return rule


def _dates(sql: str) -> set[date]:
    return set(map(date.fromisoformat, DATE.findall(sql)))


def _edit_dates(sql: str, edit: Callable[[date], date]) -> str:
    return DATE.sub(lambda found: edit(date.fromisoformat(found[0])).isoformat(), sql)


def _month_number(day: date) -> int:
    return day.year * 12 + day.month - 1


def _add_months(day: date, months: int) -> date:
    year, month_index = divmod(_month_number(day) + months, 12)
    last_day = monthrange(year, month_index + 1)[1]
    ends_month = day.day == monthrange(day.year, day.month)[1]
    return date(year, month_index + 1, last_day if ends_month else min(day.day, last_day))


def _shift_within(used: list[int], first: int, last: int, random: Random) -> int:
    """A shift, not 0 if there is room, that takes `used` no further outside `first` to `last`."""
    shifts = range(min(first - min(used), 0), max(last - max(used), 0) + 1)
    return random.choice([shift for shift in shifts if shift] or [0])


def _shift_tpch_dates(sql: str, random: Random) -> str:
    dates, has_interval = _dates(sql), "interval" in sql.lower()
    if not dates:
        return sql
    if len(dates) == 1 and not has_interval:
        # A lone date is a cutoff. Moved far, it would ask about a different share of the data.
        days = timedelta(random.randint(-CUTOFF_SPREAD_DAYS, CUTOFF_SPREAD_DAYS))
        return _edit_dates(sql, lambda day: day + days)
    # The first and last years of the data are not full. An interval reaches up to a year further.
    first, last = date(1993, 1, 1), date(1997 if has_interval else 1998, 1, 1)
    used = list(map(_month_number, dates))
    months = _shift_within(used, _month_number(first), _month_number(last), random)
    return _edit_dates(sql, lambda day: _add_months(day, months))


def _swap_tpch_places(sql: str, random: Random) -> str:
    """A nation goes with its region, so that a query which names both still finds rows."""
    regions = _pairing(NATIONS, random)
    nations: dict[str, str] = {}
    for old, new in regions.items():
        nations.update(zip(NATIONS[old], random.sample(NATIONS[new], 5), strict=True))
    return _replace_words(_replace_words(sql, "r_name", regions), "n_name|nation", nations)


def _shift_tpcds_years(sql: str, random: Random) -> str:
    """Only by whole years, since sales depend on the season."""
    year, month_sequence = r"\w*year_?", "d_month_seq"

    def values(column: str) -> list[int]:
        terms = _terms(sql, column)
        return [int(term["base"]) + int("".join((term["offset"] or "0").split())) for term in terms]

    used = [
        *values(year),
        *(1900 + months // 12 for months in values(month_sequence)),
        *(day.year for day in _dates(sql)),
        *map(int, QUARTER_YEAR.findall(sql)),
    ]
    if not used:
        return sql
    years = _shift_within(used, 1998, 2002, random)
    sql = _edit_numbers(sql, year, lambda number: str(int(number) + years))
    sql = _edit_numbers(sql, month_sequence, lambda number: str(int(number) + 12 * years))
    sql = QUARTER_YEAR.sub(lambda found: str(int(found[0]) + years), sql)
    return _edit_dates(sql, lambda day: _add_months(day, 12 * years))


def _swap_tpcds_month(sql: str, random: Random) -> str:
    """Within the months that TPC-DS gives like sales. Several months may depend on each other."""
    months = {int(term["base"]) for term in _terms(sql, "d_moy")}
    if len(months) != 1:
        return sql
    seasons = (range(1, 8), range(8, 11), range(11, 13))
    month = random.choice(next(season for season in seasons if min(months) in season))
    return _edit_numbers(sql, "d_moy", lambda _: str(month))


NATIONS = {
    "AFRICA": ["ALGERIA", "ETHIOPIA", "KENYA", "MOROCCO", "MOZAMBIQUE"],
    "AMERICA": ["ARGENTINA", "BRAZIL", "CANADA", "PERU", "UNITED STATES"],
    "ASIA": ["CHINA", "INDIA", "INDONESIA", "JAPAN", "VIETNAM"],
    "EUROPE": ["FRANCE", "GERMANY", "ROMANIA", "RUSSIA", "UNITED KINGDOM"],
    "MIDDLE EAST": ["EGYPT", "IRAN", "IRAQ", "JORDAN", "SAUDI ARABIA"],
}
SEGMENTS = "AUTOMOBILE,BUILDING,FURNITURE,HOUSEHOLD,MACHINERY"
BRANDS = ",".join(f"Brand#{maker}{line}" for maker in range(1, 6) for line in range(1, 6))
COLOURS = (
    "almond,antique,aquamarine,azure,beige,bisque,black,blanched,blue,blush,brown,burlywood,"
    "burnished,chartreuse,chiffon,chocolate,coral,cornflower,cornsilk,cream,cyan,dark,deep,dim,"
    "dodger,drab,firebrick,floral,forest,frosted,gainsboro,ghost,goldenrod,green,grey,honeydew,"
    "hot,indian,ivory,khaki,lace,lavender,lawn,lemon,light,lime,linen,magenta,maroon,medium,"
    "metallic,midnight,mint,misty,moccasin,navajo,navy,olive,orange,orchid,pale,papaya,peach,"
    "peru,pink,plum,powder,puff,purple,red,rose,rosy,royal,saddle,salmon,sandy,seashell,sienna,"
    "sky,slate,smoke,snow,spring,steel,tan,thistle,tomato,turquoise,violet,wheat,white,yellow"
)
STATES = (
    "AK,AL,AR,AZ,CA,CO,CT,DE,FL,GA,HI,IA,ID,IL,IN,KS,KY,LA,MA,MD,ME,MI,MN,MO,MS,"
    "MT,NC,ND,NE,NH,NJ,NM,NV,NY,OH,OK,OR,PA,RI,SC,SD,TN,TX,UT,VA,VT,WA,WI,WV,WY"
)

RULES: dict[str, list[Rule]] = {
    "tpch": [
        _shift_tpch_dates,
        _swap_tpch_places,
        _swap_words("c_mktsegment", SEGMENTS),
        _swap_words(r"c_phone[^()]*\)", ",".join(map(str, range(10, 35)))),
        _swap_words("l_shipmode", "AIR,FOB,MAIL,RAIL,REG AIR,SHIP,TRUCK"),
        _swap_words("o_comment", "express,pending,special,unusual"),
        _swap_words("o_comment", "accounts,deposits,packages,requests"),
        _swap_words("p_brand", BRANDS),
        _swap_words("p_container", "JUMBO,LG,MED,SM,WRAP"),
        _swap_words("p_container", "BAG,BOX,CAN,CASE,DRUM,JAR,PACK,PKG"),
        _swap_words("p_name", COLOURS),
        _swap_words("p_type", "ECONOMY,LARGE,MEDIUM,PROMO,SMALL,STANDARD"),
        _swap_words("p_type", "ANODIZED,BRUSHED,BURNISHED,PLATED,POLISHED"),
        _swap_words("p_type", "BRASS,COPPER,NICKEL,STEEL,TIN"),
        _swap_numbers("p_size", range(1, 51)),
        _swap_numbers("l_discount", [f"0.0{percent}" for percent in range(2, 10)]),
        _scale_numbers(r"l_quantity\)?"),
    ],
    # The stores' places are left alone: at small scales all stores are in one or two.
    "tpcds": [
        _shift_tpcds_years,
        _swap_tpcds_month,
        _swap_words("ca_state", STATES),
        _swap_words("ca_city", "Edgewood,Fairview,Glendale,Greenwood,Oakland,Riverside,Union"),
        _swap_words("cd_gender", "F,M"),
        _swap_words("cd_marital_status", "D,M,S,U,W"),
        _swap_words(
            "cd_education_status",
            "2 yr Degree,4 yr Degree,Advanced Degree,College,Primary,Secondary,Unknown",
        ),
        _swap_words("hd_buy_potential", "0-500,501-1000,1001-5000,5001-10000,>10000,Unknown"),
        # A class or a brand belongs to its category, and would find nothing in another.
        _swap_words(
            "i_category",
            "Books,Children,Electronics,Home,Jewelry,Men,Music,Shoes,Sports,Women",
            unless_compared="i_class|i_brand",
        ),
        _swap_words("i_color", COLOURS),
        _swap_words("r_reason_desc", ",".join(f"reason {number}" for number in range(23, 30))),
        _swap_words("sm_carrier", "AIRBORNE,BARIAN,DHL,FEDEX,TBS,UPS,USPS,ZHOU"),
        _swap_numbers("ca_gmt_offset", [-5, -6, -7]),
        _swap_numbers("hd_dep_count", range(10)),
        _swap_numbers("i_manager_id", range(1, 101)),
        _swap_numbers("i_manufact_id", range(1, 1001)),
        # The other keys are of stores' old versions, which have no sales.
        _swap_numbers("ss_store_sk", [1, 2, 4, 7, 8, 10]),
        _swap_numbers("t_hour", range(8, 21)),
        _scale_numbers(
            r"\w+_(?:price|cost|profit|amt|amount|bound|quantity_on_hand)|t_time|wp_char_count"
        ),
    ],
}
