from tools import fault_campaign


def test_a_short_campaign_meets_every_fault_and_breaks_no_promise(monkeypatch):
    # A busy machine adds to every wait. This still tells a job that gave up from one that sat the pause out.
    monkeypatch.setattr(fault_campaign, "MOST_WAIT_S", 3.8)
    campaign = fault_campaign.Campaign(jobs=3, seed=1)
    outcome = campaign.run(rounds=14)
    assert outcome.faults == dict.fromkeys(campaign.faults, 2)
    assert outcome.acknowledged > 14
