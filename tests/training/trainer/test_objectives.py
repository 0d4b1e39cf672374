import copy
from pathlib import Path

import numpy as np
import pytest

from behrt.artifacts.encoder_weights import load_encoder
from behrt.sources.detection import open_source
from behrt.tokenization.vocabulary import MASK, SPECIAL_TOKENS
from tests.journeys import (
    build_record,
    generate_journeys,
    generate_labeled_cohort,
    make_patient,
    make_visit,
    write_jsonl,
)
from training.data.examples import Example, Examples, pack_examples
from training.data.preparation import prepare_training_data
from training.options import TrainingOptions
from training.recipes import get_recipe
from training.trainer.objectives import FutureCodeHead, PretrainingObjective


def build_objective(checkpoint, tokenizer, future_code_head=None):
    model, recipe = load_encoder(checkpoint), get_recipe(tokenizer.architecture)
    vectors = checkpoint.load_vectors()
    return PretrainingObjective(model, vectors, future_code_head, tokenizer, recipe)


@pytest.mark.parametrize(("architecture", "rate"), [("dk-behrt", 0.5), ("exbehrt", 0.15)])
def test_masking_hides_codes_and_their_knowledge_at_the_papers_rate(trained, architecture, rate):
    checkpoint, _ = trained(architecture)
    tokenizer, examples = checkpoint.tokenizer, Examples(0)
    timelines = (build_record(document).full_timeline for document in generate_journeys(300))
    sequences = map(tokenizer.encode, timelines)
    examples.extend(pack_examples([Example(sequence, []) for sequence in sequences], 0))
    rows, objective = np.arange(len(examples)), build_objective(checkpoint, tokenizer)
    batch = objective.build_batch(examples, rows, np.random.default_rng(0), is_training=True)

    tokens, is_target = examples.read_padded(rows)[0]["token"], batch["labels"] >= 0
    assert is_target.sum() / (tokens >= len(SPECIAL_TOKENS)).sum() == pytest.approx(rate, abs=0.03)
    target_tokens = objective.diagnosis_tokens.numpy()[batch["labels"][is_target]]
    np.testing.assert_array_equal(target_tokens, tokens[is_target])
    assert (batch["codes"][is_target] == MASK).mean() == pytest.approx(0.8, abs=0.05)
    if tokenizer.architecture.knowledge:
        knowledge = batch["vectors"][batch["vector_indices"]]
        assert knowledge.any()
        assert not knowledge[batch["codes"] == MASK].any()


def test_pretraining_batch_reveals_neither_stay_duration_nor_readmission(trained, tmp_path):
    checkpoint, _ = trained()
    short_stay = make_patient(
        make_visit("2020-01-10", "2020-01-14", "I10", "E11.9"), split="train", patient_id=1
    )
    short_stay["birth_date"] = "1900"  # Beyond the last age knot, so the age features are constant.
    long_stay = copy.deepcopy(short_stay)
    long_stay["visits"][0]["end"] = "2020-01-30"
    long_stay["visits"].append(make_visit("2020-02-03", "2020-02-05", "J18.9"))
    other_documents = [document | {"labels": []} for document in generate_labeled_cohort(60)]

    def build_batch(document, rows):
        data = str(write_jsonl(tmp_path / "data.jsonl", [document, *other_documents]))
        options, source = TrainingOptions(data, Path()), open_source(data)
        cohort = prepare_training_data(options, source, checkpoint, finetuning=False).cohort
        train = cohort.examples["train"]
        objective = build_objective(checkpoint, cohort.tokenizer, FutureCodeHead(32, train))
        rng = np.random.default_rng(3)
        return objective.build_batch(train, np.array(rows), rng, is_training=True)

    short_batch, long_batch = build_batch(short_stay, [0, 1]), build_batch(long_stay, [0, 1])
    assert short_batch["future_codes"][0].any()
    assert (short_batch["labels"][1] >= 0).any()
    np.testing.assert_equal(short_batch, long_batch)
    readmission_batch = build_batch(long_stay, [3] * 20)
    assert (readmission_batch["codes"][:, 3] == MASK).any()
    assert (readmission_batch["labels"][:, :3] < 0).all()
