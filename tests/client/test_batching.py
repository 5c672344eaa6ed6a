from hypothesis import given
from hypothesis import strategies as st

from trainprobe import Report
from trainprobe.reporting.events import Rows
from trainprobe_client.sending.batching import coalesce

cells = st.dictionaries(st.sampled_from("xyz"), st.floats().map(lambda x: [x]), min_size=1)
any_rows = st.builds(
    Rows, series=st.sampled_from("ab"), stage=st.sampled_from(["", "s"]), numbers=cells
)


def folded(events):
    report = Report()
    for event in events:
        report.add(event)
    return report.model_dump(mode="json")


@given(st.lists(any_rows, max_size=30))
def test_coalescing_changes_no_report(events):
    assert folded(coalesce(events)) == folded(events)


def test_rows_of_one_shape_become_one_event():
    [joined] = coalesce(Rows(series="a", numbers={"x": [step]}) for step in range(100))
    assert joined.count == 100
