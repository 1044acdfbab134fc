"""What a dashboard might ask of the TPC-H tables: look-ups, and small joins and groupings."""

from __future__ import annotations

from random import Random

import literals

TEMPLATES = {
    "customer_lookup": """
        SELECT c_name, c_phone, c_acctbal, n_name
        FROM customer JOIN nation ON n_nationkey = c_nationkey
        WHERE c_custkey = {customer}""",
    "suppliers_by_nation": """
        SELECT n_name, count(*), avg(s_acctbal)
        FROM supplier JOIN nation ON n_nationkey = s_nationkey
            JOIN region ON r_regionkey = n_regionkey
        WHERE r_name = '{region}' AND s_acctbal > {balance}
        GROUP BY n_name ORDER BY n_name""",
    "top_suppliers": """
        SELECT s_name, s_phone, s_acctbal
        FROM supplier JOIN nation ON n_nationkey = s_nationkey
        WHERE n_name = '{nation}'
        ORDER BY s_acctbal DESC LIMIT 10""",
    "parts_by_container": """
        SELECT p_container, count(*), avg(p_retailprice)
        FROM part WHERE p_brand = '{brand}' AND p_size = {size}
        GROUP BY p_container ORDER BY p_container""",
    "customers_by_segment": """
        SELECT c_mktsegment, count(*), sum(c_acctbal)
        FROM customer WHERE c_nationkey = {nation_key}
        GROUP BY c_mktsegment ORDER BY c_mktsegment""",
    "orders_by_priority": """
        SELECT o_orderpriority, count(*), sum(o_totalprice)
        FROM orders WHERE o_orderkey BETWEEN {first_order} AND {last_order}
        GROUP BY o_orderpriority ORDER BY o_orderpriority""",
}
ORDER_KEYS_IN_RANGE = 20_000


def fill(name: str, scale: float, random: Random) -> str:
    region = random.choice(list(literals.NATIONS))
    first_order = random.randint(1, int(6_000_000 * scale))
    return TEMPLATES[name].format(
        customer=random.randint(1, int(150_000 * scale)),
        region=region,
        nation=random.choice(literals.NATIONS[region]),
        nation_key=random.randrange(25),
        balance=random.randrange(9000),
        brand=random.choice(literals.BRANDS.split(",")),
        size=random.randint(1, 50),
        first_order=first_order,
        last_order=first_order + ORDER_KEYS_IN_RANGE,
    )
