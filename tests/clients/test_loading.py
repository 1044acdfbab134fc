"""Events from librdkafka's producer and mock broker, and by POST."""

import json

import pytest
from kafka import TOPIC, Topic
from serving import wait_until


def post(server, table, body, **headers):
    status, answer = server.request("POST", f"/load/default/{table}", body=body, headers=headers)
    return status, json.loads(answer) if answer.startswith(b"{") else answer.decode()


def test_a_job_loads_a_topic_and_shows_how_far_it_is(own_server):
    server, topic = own_server, Topic()
    for number in range(1000):
        event = json.dumps({"id": number % 600, "name": f"é{number}"})
        topic.producer.produce(TOPIC, event, key=str(number % 600), headers=[("trace", None)])
    topic.producer.produce(TOPIC, "<b>no JSON</b>")
    topic.producer.flush()
    server.rows(
        "create table users (id int primary key, name string)",
        f"create load job users into table users from kafka ({topic.settings})",
    )
    wait_until(lambda: b'nyala_load_events_total{job="users"} 1000' in server.get("/metrics")[1])
    wait_until(lambda: server.data("/loads")["jobs"][0]["state"] == "RUNNING")

    assert server.rows("select count(*), max(if(id = 1, name, '')) from users") == [(600, "é601")]
    assert server.rows("select event from users_rejects") == [("<b>no JSON</b>",)]
    assert b'nyala_load_lag_events{job="users"} 0' in server.get("/metrics")[1]
    (job,) = server.data("/loads")["jobs"]
    assert (job["loaded"], job["rejected"], job["lag"]) == (1000, 1, 0)


@pytest.mark.parametrize("start, end", [("", "\n"), ("\ufeff", "\r\n"), ("\n", " \n\n")])
def test_posted_lines_read_alike_however_they_were_saved(server, start, end):
    server.rows("drop table if exists posted", "create table posted (n int primary key, s string)")
    lines = ['{"n": 1, "s": "a\\nb"}', '{"n": "x"}', '{"S": "é", "n": 2}']
    status, report = post(server, "posted", (start + end.join(lines)).encode())
    assert (status, report["loaded"], len(report["rejected"])) == (200, 2, 1)
    assert report["rejected"][0]["reason"].startswith("Column n: ")
    assert server.rows("select * from posted order by n") == [(1, "a\nb"), (2, "é")]
    server.rows("drop table posted")


def test_a_post_that_loads_nothing_says_why(server):
    status, report = post(server, "digits", "\n[1, 2]")
    assert (status, report["rejected"][0]["line"]) == (422, 2)
    assert post(server, "absent", '{"d": 1}')[0] == 400
    assert post(server, "digits", '{"d": 1}', Origin="http://elsewhere.example")[0] == 403
    assert post(server, "digits", '{"d": 1}', **{"Content-Encoding": "gzip"})[0] == 415
    assert server.rows("select count(*) from digits") == [(10,)]
