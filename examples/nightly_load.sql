-- A nightly load of a shop's warehouse, in PL/SQL. Run it with: nyala sql -f examples/nightly_load.sql

CREATE DATABASE shop;
USE shop;

CREATE TABLE staged_orders (id BIGINT, day DATE, customer INT, product STRING, quantity INT, currency STRING);
CREATE TABLE staged_customers (id INT, name STRING, country STRING);
CREATE TABLE prices (product STRING, price DECIMAL(9,2));
CREATE TABLE rates (currency STRING, day DATE, to_euro DECIMAL(9,4));
CREATE TABLE customers (id INT PRIMARY KEY, name STRING, country STRING);
CREATE TABLE sales (id BIGINT, customer INT, product STRING, euros DECIMAL(18,2))
  PARTITIONED BY (day DATE) STORED AS PARQUET;
CREATE TABLE rejects (id BIGINT, reason STRING) PARTITIONED BY (day DATE) STORED AS PARQUET;
CREATE TABLE by_product (product STRING, euros DECIMAL(38,2)) PARTITIONED BY (day DATE) STORED AS PARQUET;
CREATE TABLE by_country (country STRING, euros DECIMAL(38,2)) PARTITIONED BY (day DATE) STORED AS PARQUET;
CREATE TABLE load_log (logged TIMESTAMP, day DATE, outcome STRING);

CREATE VIEW priced_orders AS
SELECT o.*, p.price * o.quantity * r.to_euro AS euros,
  CASE WHEN p.price IS NULL THEN 'unknown product'
       WHEN r.to_euro IS NULL THEN 'no exchange rate'
       WHEN o.quantity <= 0 THEN 'no quantity' END AS fault
FROM staged_orders o
LEFT JOIN prices p USING (product)
LEFT JOIN rates r ON r.currency = o.currency AND r.day = o.day;

CREATE OR REPLACE FUNCTION size_of(p_euros NUMBER) RETURN VARCHAR2 IS
BEGIN
  RETURN CASE WHEN p_euros >= 100 THEN 'large' WHEN p_euros >= 20 THEN 'medium' ELSE 'small' END;
END size_of;
/

CREATE OR REPLACE PROCEDURE log_outcome(p_day DATE, p_outcome VARCHAR2) IS
BEGIN
  INSERT INTO load_log VALUES (SYSDATE, p_day, p_outcome);
  DBMS_OUTPUT.PUT_LINE(to_char(p_day, 'YYYY-MM-DD') || ': ' || p_outcome);
END log_outcome;
/

CREATE OR REPLACE PROCEDURE summarize(p_day DATE) IS
  CURSOR c_summaries IS
    SELECT 'by_country' AS target, 'country' AS dimension UNION ALL SELECT 'by_product', 'product' ORDER BY 1;
BEGIN
  FOR summary IN c_summaries LOOP
    EXECUTE IMMEDIATE 'INSERT OVERWRITE ' || summary.target || ' PARTITION (day = :day) '
      || 'SELECT nvl(' || summary.dimension || ', ''unknown''), sum(euros) '
      || 'FROM sales LEFT JOIN customers c ON c.id = customer WHERE day = :day GROUP BY 1'
      USING p_day, p_day;
  END LOOP;
END summarize;
/

CREATE OR REPLACE PROCEDURE load_day(
  p_day          IN  DATE,
  p_loaded       OUT NUMBER,
  p_max_rejected IN  NUMBER DEFAULT 0.5
) IS
  too_many_rejects EXCEPTION;
  v_staged    INTEGER;
  v_rejected  INTEGER;
  v_customers INTEGER;
  v_dollar    rates.to_euro%TYPE;
  CURSOR c_best(p_count PLS_INTEGER) IS
    SELECT product, euros FROM by_product WHERE day = p_day ORDER BY euros DESC LIMIT p_count;
  v_best      c_best%ROWTYPE;
BEGIN
  SELECT count(*) INTO v_staged FROM staged_orders WHERE day = p_day;
  IF v_staged = 0 THEN
    p_loaded := 0;
    log_outcome(p_day, 'nothing to load');
    RETURN;
  END IF;

  BEGIN
    SELECT to_euro INTO v_dollar FROM rates WHERE currency = 'USD' AND day = p_day;
  EXCEPTION
    WHEN NO_DATA_FOUND THEN
      SELECT to_euro INTO v_dollar FROM rates WHERE currency = 'USD' AND day < p_day ORDER BY day DESC LIMIT 1;
      INSERT INTO rates VALUES ('USD', p_day, v_dollar);
      DBMS_OUTPUT.PUT_LINE('The dollar stays at ' || v_dollar);
    WHEN TOO_MANY_ROWS THEN
      RAISE_APPLICATION_ERROR(-20001, 'The dollar has several rates');
  END;

  -- These three share no table that is written, so they run at once. Each commits only in its turn.
  INSERT OVERWRITE rejects PARTITION (day = p_day)
  SELECT id, fault FROM priced_orders WHERE day = p_day AND fault IS NOT NULL;
  v_rejected := SQL%ROWCOUNT;
  IF v_rejected / v_staged > p_max_rejected THEN
    RAISE too_many_rejects;
  END IF;

  UPSERT INTO customers SELECT id, trim(name), upper(country) FROM staged_customers;
  v_customers := SQL%ROWCOUNT;

  INSERT OVERWRITE sales PARTITION (day = p_day)
  SELECT id, customer, product, CAST(euros AS DECIMAL(18,2)) FROM priced_orders WHERE day = p_day AND fault IS NULL;
  p_loaded := SQL%ROWCOUNT;

  summarize(p_day);

  OPEN c_best(2);
  LOOP
    FETCH c_best INTO v_best;
    EXIT WHEN c_best%NOTFOUND;
    DBMS_OUTPUT.PUT_LINE(c_best%ROWCOUNT || '. ' || v_best.product || ', ' || size_of(v_best.euros));
  END LOOP;
  CLOSE c_best;

  log_outcome(p_day, p_loaded || ' sales, ' || v_rejected || ' rejected, ' || v_customers || ' customers');
  COMMIT;
EXCEPTION
  WHEN too_many_rejects THEN
    p_loaded := 0;
    log_outcome(p_day, 'refused, with ' || v_rejected || ' of ' || v_staged || ' orders rejected');
  WHEN OTHERS THEN
    log_outcome(p_day, 'failed: ' || SQLERRM);
    RAISE;
END load_day;
/

INSERT INTO prices VALUES ('ink', 2.50), ('pen', 10), ('desk', 180);
INSERT INTO rates VALUES ('EUR', DATE '2026-03-01', 1), ('USD', DATE '2026-03-01', 0.92),
  ('EUR', DATE '2026-03-02', 1), ('EUR', DATE '2026-03-04', 1);
INSERT INTO staged_customers VALUES (1, ' Ada ', 'se'), (2, 'Bo', 'us');
INSERT INTO staged_orders VALUES
  (1, DATE '2026-03-01', 1, 'desk', 1, 'EUR'), (2, DATE '2026-03-01', 2, 'pen', 3, 'USD'),
  (3, DATE '2026-03-01', 3, 'ink', 2, 'EUR'), (4, DATE '2026-03-01', 1, 'lamp', 1, 'EUR'),
  (5, DATE '2026-03-02', 2, 'ink', 4, 'USD'),
  (6, DATE '2026-03-04', 1, 'pen', 0, 'EUR'), (7, DATE '2026-03-04', 2, 'pen', 1, 'YEN'),
  (8, DATE '2026-03-04', 2, 'pen', 1, 'EUR');

DECLARE
  v_day    DATE := DATE '2026-03-01';
  v_loaded NUMBER;
  v_total  NUMBER := 0;
BEGIN
  WHILE v_day <= DATE '2026-03-04' LOOP
    load_day(p_day => v_day, p_loaded => v_loaded);
    v_total := v_total + v_loaded;
    v_day := v_day + 1;
  END LOOP;
  DBMS_OUTPUT.PUT_LINE(v_total || ' sales in all');
END;
/

SELECT day, country, euros, size_of(euros) AS size FROM by_country ORDER BY day, country;
