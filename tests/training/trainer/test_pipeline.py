import gzip
import re
import subprocess
import sys

import numpy as np
import pytest

from behrt.artifacts.artifact import Checkpoint
from behrt.errors import InputError
from behrt.inference.scorer import Scorer
from behrt.schema.parsing import validate_journey
from behrt.tasks.splits import get_split
from tests.journeys import (
    compute_scores,
    generate_journeys,
    load_example,
    make_patient,
    make_visit,
    write_jsonl,
)
from tests.processes import ROOT, run_module, wait_until
from training.options import TrainingOptions
from training.trainer.pipeline import train_model

TINY_RUN_OPTIONS = ("--size", "tiny", "--architecture", "exbehrt")


def read_all_files(checkpoint):
    paths = checkpoint.directory.iterdir()
    return b"".join(
        gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        for path in paths
    )


def filter_by_split(documents, split):
    return [document for document in documents if get_split(validate_journey(document)) == split]


def test_task_with_too_few_events_is_excluded_with_a_message(finetune, capsys):
    checkpoint = finetune(
        "demo:100", architecture="behrt", tasks=["length_of_stay", "icu_mortality"]
    )
    assert "Left out icu_mortality: fewer than 10" in capsys.readouterr().err
    assert [*checkpoint.tasks] == [*checkpoint.card.test] == ["length_of_stay"]
    assert [*checkpoint.card.left_out] == ["icu_mortality"]


def test_test_patients_do_not_affect_any_training_stage(finetune, tmp_path):
    documents = generate_journeys(200)
    first = finetune(write_jsonl(tmp_path / "first.jsonl", documents))
    for document in filter_by_split(documents, "test"):
        for visit in document["visits"]:
            visit["diagnoses"] = ["B20"]
            visit["labs"] = [{"code": "2160-0", "value": 99.0, "unit": "mg/dL"}]
    second = finetune(write_jsonl(tmp_path / "second.jsonl", documents))
    assert {name for name in first.files if first.files[name] != second.files[name]} == {
        "card.json"
    }


def test_checkpoint_contains_no_patient_data(finetune, tmp_path):
    documents = generate_journeys(200)
    train_patients = filter_by_split(documents, "train")
    for count, text in ((10, "rare free text"), (11, "common local code")):
        for document in train_patients[:count]:
            document["visits"][0].setdefault("observations", []).extend([text] * 3)
    content = read_all_files(finetune(write_jsonl(tmp_path / "data.jsonl", documents)))
    assert b"common local code" in content
    assert b"rare free text" not in content
    assert b"synthetic-0-" not in content


def test_explicit_labels_are_the_default_tasks_and_apply_only_in_their_phases(
    finetune, bundled, tmp_path
):
    rng, documents = np.random.default_rng(0), []
    for patient_id in range(1500):
        has_pneumonia = rng.random() < 0.3
        label = {
            "task": "Sepsis",
            "as_of": "2020-01-14",
            "value": rng.random() < (0.6 if has_pneumonia else 0.05),
        }
        stay = make_visit("2020-01-10", "2020-01-14", "J18.9" if has_pneumonia else "K21.9")
        documents.append(make_patient(stay, patient_id=patient_id, labels=[label]))
    bundle = bundled(finetune(write_jsonl(tmp_path / "data.jsonl", documents), epochs=6))
    scorer = Scorer.from_bundle(bundle)

    def score_sepsis(code, **fields):
        return compute_scores(
            scorer, make_patient(make_visit("2020-01-10", "2020-01-14", code), **fields)
        )["sepsis"]

    assert [*bundle.tasks] == ["sepsis"]
    # Nothing is rebalanced, so the scores are the true rates.
    assert score_sepsis("J18.9")["probability"] == pytest.approx(0.6, abs=0.1)
    assert score_sepsis("K21.9")["probability"] == pytest.approx(0.05, abs=0.03)
    assert "only at these moments: discharge" in score_sepsis("J18.9", as_of="2020-01-12")["reason"]


def test_task_file_adds_a_diagnosis_task(finetune, tmp_path):
    text = '[onset_hypertension]\noutcome = "diagnosis"\ncodes = ["I10"]\nhorizon_days = 365\n'
    (file := tmp_path / "tasks.toml").write_text(text)
    checkpoint = finetune(
        "demo:1000", architecture="behrt", task_file=file, tasks=["onset_hypertension"]
    )
    assert checkpoint.card.test["onset_hypertension"].moments > 0


def test_entry_kind_absent_from_open_training_stays_is_withheld_in_open_stays(
    finetune, bundled, tmp_path
):
    documents = generate_journeys(200)
    for entry in (
        entry
        for document in documents
        for visit in document["visits"]
        for entry in visit["diagnoses"]
    ):
        entry.pop("time", None)
    scorer = Scorer.from_bundle(bundled(finetune(write_jsonl(tmp_path / "data.jsonl", documents))))
    without_diagnoses = load_example()
    without_diagnoses["visits"][1]["diagnoses"] = []
    prediction = scorer.score_journey(validate_journey(load_example()))
    assert prediction["scores"] == compute_scores(scorer, without_diagnoses)
    assert ("withheld", "visits[1].diagnoses[0]") in {
        (warning["code"], warning["path"]) for warning in prediction["warnings"]
    }


def test_follow_up_that_ends_at_the_last_visit_requires_an_explicit_option(finetune, tmp_path):
    stays = [
        make_visit("2020-01-10", "2020-01-14", "I10"),
        make_visit("2020-01-20", "2020-01-24", "I10"),
    ]
    documents = [make_patient(*stays, patient_id=n, observed_until="2020-01-24") for n in range(60)]
    path = write_jsonl(tmp_path / "data.jsonl", documents)
    with pytest.raises(InputError, match=r"--follow-up.*100\.0% with 'stated'.*50\.0% with '365d'"):
        finetune(path)
    assert (
        finetune(path, follow_up="365d", architecture="behrt").card.cohort.follow_up
        == "as given: 365d"
    )


def test_training_logs_the_follow_up_end_without_observed_until(finetune, tmp_path, capsys):
    documents = [{**document, "observed_until": None} for document in generate_journeys(100)]
    finetune(write_jsonl(tmp_path / "data.jsonl", documents), architecture="behrt")
    assert "Follow-up ends at the last date in the data" in capsys.readouterr().err


def test_duplicate_patient_ids_are_rejected(finetune, tmp_path):
    with pytest.raises(InputError, match="duplicate patient_id"):
        finetune(write_jsonl(tmp_path / "data.jsonl", generate_journeys(30) * 2))


def test_finetuning_a_base_checkpoint_adds_codes_without_a_language_model(
    finetune, language_model, tmp_path
):
    options = TrainingOptions(
        "demo:200",
        tmp_path / "pretrained",
        size="tiny",
        language_model=language_model,
        prolonged_stay=True,
    )
    train_model(options, finetuning=False)
    before, documents = Checkpoint(options.out), generate_journeys(200, seed=7)
    for document in documents:
        document["visits"][0]["diagnoses"].append("B20")
    data = write_jsonl(tmp_path / "data.jsonl", documents)
    after = finetune(
        data, base_checkpoint=before.directory, language_model=None, learning_rate=1e-6
    )

    old, new = before.tokenizer.vocabulary, after.tokenizer.vocabulary
    assert "diagnoses\ticd10cm:B20" in new.tokens[len(old.tokens) :]
    assert new.tokens[: len(old.tokens)] == old.tokens
    assert old.scales.items() <= new.scales.items()
    for name in ("layers.0.query.weight", "f.weight"):
        np.testing.assert_allclose(
            after.load_weights()[name], before.load_weights()[name], atol=1e-3
        )


def test_killed_run_resumes_to_identical_weights(tmp_path):
    def build_arguments(out):
        return [
            "--data",
            "demo:200",
            "--out",
            str(tmp_path / out),
            "--epochs",
            "3",
            *TINY_RUN_OPTIONS,
        ]

    assert run_module("training.finetune", *build_arguments("uninterrupted")).returncode == 0
    command = [sys.executable, "-m", "training.finetune", *build_arguments("killed")]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: any(tmp_path.glob("killed.partial/fine-tuning/*/trainer_state.json")))
        process.kill()
    assert not (tmp_path / "killed").exists()
    (tmp_path / "killed.partial/fine-tuning/checkpoint-9999").mkdir()

    conflicting_run = run_module("training.finetune", *build_arguments("killed"), "--seed", "1")
    assert "unfinished run with other data or options" in conflicting_run.stderr
    assert re.search(
        r"Resuming from step \d+",
        run_module("training.finetune", *build_arguments("killed")).stderr,
    )
    uninterrupted, killed = (Checkpoint(tmp_path / name) for name in ("uninterrupted", "killed"))
    assert uninterrupted.files["weights.safetensors"] == killed.files["weights.safetensors"]
    assert not (tmp_path / "killed.partial").exists()


def test_from_flag_initializes_from_a_base_checkpoint(trained, tmp_path):
    base_checkpoint, _ = trained("exbehrt")
    arguments = ("--data", "demo:100", "--from", base_checkpoint.directory, "--epochs", 0.1)
    result = run_module("training.finetune", *arguments, "--out", tmp_path / "out")
    assert result.returncode == 0, result.stderr
    assert Checkpoint(tmp_path / "out").card.architecture == base_checkpoint.card.architecture


def test_invalid_input_prints_one_error_line_and_writes_no_files(tmp_path):
    data = write_jsonl(
        tmp_path / "data.jsonl", [load_example(), load_example() | {"birth_date": "soon"}]
    )
    result = run_module(
        "training.finetune", "--data", data, "--out", tmp_path / "out", *TINY_RUN_OPTIONS
    )
    assert result.returncode == 1
    assert re.fullmatch(r"error: .*data\.jsonl, line 2: birth_date: .*\n", result.stderr)
    assert [*tmp_path.iterdir()] == [data]


def test_local_codes_get_knowledge_vectors_from_the_code_map_and_descriptions(finetune, tmp_path):
    documents = generate_journeys(200)
    for document in documents:
        document["visits"][0]["diagnoses"] += [{"code": code, "system": "ours"} for code in "AB"]
    (tmp_path / "map.csv").write_text("system,code,to_system,to_code\nours,A,icd10cm,B20\n")
    (tmp_path / "descriptions.csv").write_text(
        'system,code,description\nours,B,"Heart failure, unspecified"\n'
    )
    data = write_jsonl(tmp_path / "data.jsonl", documents)
    checkpoint = finetune(
        data, code_map=tmp_path / "map.csv", descriptions=tmp_path / "descriptions.csv"
    )

    catalog, vectors = checkpoint.tokenizer.catalog, checkpoint.load_vectors()
    assert catalog.aliases == {"ours:a": "icd10cm:B20"}
    assert {"icd10cm:B20", "ours:b"} <= checkpoint.tokenizer.code_ids["diagnoses"].keys()
    local_vector, icd_vector = (
        vectors[catalog.get_knowledge_row(key)] for key in ("ours:b", "icd10cm:I509")
    )
    assert local_vector.any()
    np.testing.assert_allclose(local_vector, icd_vector, atol=2e-3)
