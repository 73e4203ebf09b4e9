from rig import chaos


def test_no_sample_is_lost_or_answered_wrongly_through_random_kills_and_cuts(site):
    totals = chaos.run(site, samples=1000, faults=10, seed=7)
    assert [totals[name] for name in ("lost", "never_final", "left_in_outbox")] == [0, 0, 0]
    assert not totals["other_outcomes"]
    assert not totals["crashes"]
