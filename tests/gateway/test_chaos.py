from rig import chaos


def test_no_sample_is_lost_leaked_or_answered_wrongly_through_random_faults_and_changes(site):
    totals = chaos.run(site, samples=1000, faults=15, seed=7)
    assert [totals[name] for name in ("lost", "never_final", "left_in_outbox")] == [0, 0, 0]
    assert not totals["other_outcomes"]
    assert not totals["crashes"]
    assert (totals["leaks"], totals["sent under a limit"] > 0) == ({}, True)
