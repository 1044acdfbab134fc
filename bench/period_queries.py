"""Reports over a period of days, whose memory should grow with the length of the period."""

from __future__ import annotations

from datetime import date, timedelta

FIRST_DAY = {"tpch": date(1995, 3, 1), "tpcds": date(2000, 3, 1)}

TEMPLATES = {
    "tpch": {
        "revenue_by_customer": """
            SELECT o_custkey, sum(l_extendedprice * (1 - l_discount)) AS revenue
            FROM orders JOIN lineitem ON l_orderkey = o_orderkey
            WHERE o_orderdate {period}
            GROUP BY o_custkey ORDER BY revenue DESC LIMIT 20""",
        "sales_by_brand": """
            SELECT p_brand, sum(l_quantity), count(*)
            FROM lineitem JOIN part ON p_partkey = l_partkey
            WHERE l_shipdate {period}
            GROUP BY p_brand""",
        "distinct_orders": """
            SELECT l_shipmode, count(DISTINCT l_orderkey)
            FROM lineitem WHERE l_shipdate {period}
            GROUP BY l_shipmode""",
        "sorted_orders": """
            SELECT o_orderkey, o_clerk, o_totalprice
            FROM orders WHERE o_orderdate {period}
            ORDER BY o_totalprice DESC, o_orderkey""",
        "running_totals": """
            SELECT max(total), avg(total) FROM (
                SELECT sum(l_extendedprice)
                    OVER (PARTITION BY l_suppkey ORDER BY l_shipdate, l_orderkey) AS total
                FROM lineitem WHERE l_shipdate {period}) totals""",
    },
    "tpcds": {
        "revenue_by_customer": """
            SELECT c_customer_id, sum(ss_net_paid) AS revenue
            FROM store_sales JOIN date_dim ON d_date_sk = ss_sold_date_sk
                JOIN customer ON c_customer_sk = ss_customer_sk
            WHERE d_date {period}
            GROUP BY c_customer_id ORDER BY revenue DESC LIMIT 20""",
        "returns_by_store": """
            SELECT ss_store_sk, count(*), sum(sr_return_amt)
            FROM store_sales JOIN date_dim ON d_date_sk = ss_sold_date_sk
                JOIN store_returns
                    ON sr_ticket_number = ss_ticket_number AND sr_item_sk = ss_item_sk
            WHERE d_date {period}
            GROUP BY ss_store_sk""",
        "distinct_items": """
            SELECT cs_ship_mode_sk, count(DISTINCT cs_item_sk)
            FROM catalog_sales JOIN date_dim ON d_date_sk = cs_sold_date_sk
            WHERE d_date {period}
            GROUP BY cs_ship_mode_sk""",
        "sorted_sales": """
            SELECT ws_order_number, ws_item_sk, ws_net_paid
            FROM web_sales JOIN date_dim ON d_date_sk = ws_sold_date_sk
            WHERE d_date {period}
            ORDER BY ws_net_paid DESC, ws_order_number""",
        "running_totals": """
            SELECT max(total), avg(total) FROM (
                SELECT sum(ss_net_paid)
                    OVER (PARTITION BY ss_item_sk ORDER BY d_date, ss_ticket_number) AS total
                FROM store_sales JOIN date_dim ON d_date_sk = ss_sold_date_sk
                WHERE d_date {period}) totals""",
    },
}


def over(suite: str, days: int) -> dict[str, str]:
    first = FIRST_DAY[suite]
    period = f"BETWEEN DATE '{first}' AND DATE '{first + timedelta(days - 1)}'"
    return {name: template.format(period=period) for name, template in TEMPLATES[suite].items()}
