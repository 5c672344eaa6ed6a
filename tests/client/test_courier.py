import pytest

from tests.support.service import TOKEN
from trainprobe.reporting.events import Rows
from trainprobe_client.courier import Courier
from trainprobe_client.spool import Header, Spool
from trainprobe_client.transport import Transport
from trainprobe_common.credentials import Credentials
from trainprobe_common.errors import Unreachable
from trainprobe_common.protocol import EventBatch, Outcome, SegmentStart

RUN = "abcdef1234"


class Line(Transport):
    """Counts the batches that it carries, and can lose the answer to one."""

    batches, loses_answer = 0, False

    def request(self, method, path, *rest, **options):
        answer = super().request(method, path, *rest, **options)
        if path.endswith("/events"):
            self.batches += 1
            if self.loses_answer:
                self.loses_answer = False
                raise Unreachable("The answer was lost.")
        return answer


@pytest.fixture
def route(api):
    line = Line(Credentials(api.url, TOKEN))
    spool = Spool.create(Header(url=api.url, start=SegmentStart(run_id=RUN, id="only")))
    yield spool, line, Courier(line, spool)
    spool.close(delete=True)
    line.close()


def fill(spool, numbers, width=1):
    for n in numbers:
        rows = Rows(series="s", numbers={"n": [n] * width})
        spool.append(EventBatch(sequence=n, events=[rows]))


def test_a_backlog_goes_in_one_request(api, route):
    spool, line, courier = route
    fill(spool, range(1, 301))
    spool.append(EventBatch(sequence=301, end=Outcome(state="succeeded")))
    courier.deliver()
    assert (line.batches, courier.ended, api.state(RUN)) == (1, True, "succeeded")
    assert api.client.report(RUN).series["s"]["n"] == list(range(1, 301))


def test_a_lost_answer_doubles_nothing_though_the_backlog_has_grown(api, route):
    spool, line, courier = route
    fill(spool, [1, 2, 3])
    line.loses_answer = True
    with pytest.raises(Unreachable):
        courier.deliver()
    fill(spool, [4, 5])
    courier.deliver()
    assert api.client.report(RUN).series["s"]["n"] == [1, 2, 3, 4, 5]


def test_a_refused_batch_costs_only_itself(api, route, caplog):
    spool, _, courier = route
    fill(spool, [1])
    spool.append(EventBatch(sequence=2, events=[Rows(series="s", text={"n": ["no number"]})]))
    fill(spool, [3])
    courier.deliver()
    assert api.client.report(RUN).series["s"]["n"] == [1, 3]
    assert "refused some points" in caplog.text


def test_batches_too_large_to_join_arrive_whole(api, route):
    spool, line, courier = route
    fill(spool, [1, 2], width=120_000)
    courier.deliver()
    assert line.batches == 2
    assert api.client.report(RUN).series["s"]["n"] == [1] * 120_000 + [2] * 120_000
