import numpy as np
import pytest

from app.scoring import score_timelines
from behrt.inference.precisions import load_engine
from behrt.inference.scorer import Scorer
from behrt.schema.parsing import validate_journey
from tests.journeys import load_example, make_patient, make_visit


@pytest.mark.parametrize("fault", ["exception", "nan"])
def test_inference_failure_affects_only_its_journey(demo, fault):
    valid, faulty = (
        demo.build_timeline(validate_journey(journey))
        for journey in (load_example(), make_patient(make_visit("2020-01-10", "2020-01-14", "I10")))
    )
    faulty_length = len(demo.tokenizer.encode(faulty).positions)
    engine = load_engine(demo.artifact, "auto", "auto").engine

    def run_faulty_engine(journeys):
        rows = engine(journeys)
        for index, journey in enumerate(journeys):
            if len(journey.positions) == faulty_length:
                if fault == "exception":
                    raise RuntimeError
                rows[index] = np.full_like(rows[index], np.nan)
        return rows

    scorer = Scorer(demo.artifact, run_faulty_engine)
    first, failure, last = score_timelines(scorer, [valid, faulty, valid])
    assert failure.problem["status"] == 500
    assert first == last == demo.score_timeline(valid)
