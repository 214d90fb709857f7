import pytest

from bench.work import Ledger, payload


def ledger_of(accepted, completed):
    ledger = Ledger()
    ledger.complete(completed[:1])  # a worker may have its reply before the producer does
    ledger.accept(accepted)
    ledger.complete(completed[1:])
    return ledger


def test_jobs_completed_once_each_balance_in_any_order():
    ledger = ledger_of("abc", "cab")
    ledger.check()
    assert (ledger.accepted, ledger.completed, ledger.lost, ledger.surplus) == (3, 3, 0, 0)


@pytest.mark.parametrize(("completed", "lost", "surplus"), [("ab", 1, 0), ("abcc", 0, 1), ("aab", 1, 1), ("abx", 1, 1)])
def test_a_lost_repeated_or_unknown_job_fails_the_benchmark(completed, lost, surplus):
    with pytest.raises(RuntimeError, match=f"{lost} were lost and {surplus} came in surplus"):
        ledger_of("abc", completed).check()


def test_payloads_are_200_bytes_whatever_their_number():
    assert {len(payload(n).encode()) for n in (0, 99, 1_000_000)} == {200}
