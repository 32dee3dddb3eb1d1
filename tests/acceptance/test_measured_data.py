"""The measured data sets in ../shared/data, against their known optima."""

import json

import pytest

CASES = ("lynx_hare", "lynx_hare_log", "boarding_school_sir", "gasoil", "pinene", "theophylline", "cascaded_tanks")
AS_PUBLISHED = {
    "lynx_hare": ["hudson-bay-lynx-hare.csv"],
    "theophylline": ["Theoph.csv", "--column", "C=conc"],
    "boarding_school_sir": ["influenza_england_1978_school.csv", "--column", "I=in_bed", "--t0", "1978-01-21"],
}


def require_match(found, known):
    assert found["sse"] == pytest.approx(known["sse"], rel=1e-4)
    for label, group in known.get("groups", {}).items():
        require_match(found["groups"][label], group)
    for name, error in known.get("standard_errors", {}).items():
        assert found["estimates"][name] == pytest.approx(known["estimates"][name], abs=0.1 * error)
        assert found["standard_errors"][name] == pytest.approx(error, rel=0.1)


@pytest.mark.parametrize("case", CASES)
def test_every_seed_reaches_the_known_optimum(shared_data, run, case):
    known = json.loads((shared_data / "expected.json").read_text())[case]
    attempts = [[shared_data / known["data"], "--seed", seed] for seed in range(3)]
    if case in AS_PUBLISHED:
        attempts.append([shared_data / "raw" / AS_PUBLISHED[case][0], *AS_PUBLISHED[case][1:]])
    for attempt in attempts:
        options = [*known["options"], "--classical", "--json", "--no-plot"]
        status, out, _ = run("fit", shared_data / known["model"], *attempt, *options)
        assert status == 0
        require_match(json.loads(out), known)
