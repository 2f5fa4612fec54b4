from tests.chaos import FAULTS, run_chaos
from tests.deployment import NO_DIFFERENCES


def test_one_fault_of_each_kind_changes_no_output(kafka_tools, tmp_path):
    found, _, compared = run_chaos(tmp_path, FAULTS, seed=0)
    assert min(compared.values()) > 50
    assert found == dict.fromkeys(found, NO_DIFFERENCES)
