import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from behrt.errors import InputError
from behrt.sources.code_tables import read_vectors
from training.data import knowledge

TEXTS = ["Heart failure, unspecified", "Gout", "Sprain of unspecified ligament of right ankle"]


@pytest.fixture(params=["encoder", "decoder"])
def any_language_model(request, language_model):
    if request.param == "encoder":
        return language_model
    try:
        AutoTokenizer.from_pretrained(name := "distilbert/distilgpt2")
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    return name


def test_vector_is_the_mean_of_the_last_hidden_states_regardless_of_padding(any_language_model):
    tokenizer = AutoTokenizer.from_pretrained(any_language_model)
    model = AutoModel.from_pretrained(any_language_model).eval()
    with torch.no_grad():
        inputs = (tokenizer(text, return_tensors="pt", truncation=True) for text in TEXTS)
        expected = [model(**encoding).last_hidden_state[0].mean(dim=0) for encoding in inputs]
    np.testing.assert_allclose(
        knowledge.embed_texts(TEXTS, any_language_model), np.stack(expected), atol=1e-3
    )


def test_vectors_are_read_from_the_cache(language_model, monkeypatch):
    first = knowledge.embed_descriptions(TEXTS, language_model)
    monkeypatch.delattr(knowledge, "embed_texts")
    assert (knowledge.embed_descriptions(TEXTS, language_model) == first).all()


def test_unloadable_language_model_raises_an_input_error(tmp_path):
    with pytest.raises(InputError, match="--language-model DIRECTORY"):
        knowledge.embed_texts(TEXTS, str(tmp_path))


def test_vector_table_replaces_a_language_model(finetune, tmp_path):
    (table := tmp_path / "vectors.csv").write_text(
        'system,code,vector\nicd10cm,I50,1 0 0\n,E11.9,"[0, 1, 0]"\nicd9cm,486,0 0 1\n'
    )
    checkpoint = finetune("demo:100", architecture="dk-behrt", language_model=str(table))
    vectors, get_row = checkpoint.load_vectors(), checkpoint.tokenizer.catalog.get_knowledge_row
    vectors_by_code = {
        code: vectors[get_row(code)] for code in ("icd10cm:I509", "icd10cm:E119", "icd9cm:486")
    }
    assert [vector.argmax() for vector in vectors_by_code.values()] == [0, 1, 2]
    assert not vectors[get_row("icd10cm:K219")].any()


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("I10,1 x", "numbers such as"),
        ("I10,1 nan", "numbers such as"),
        ("I10,1", "1 numbers, not 2"),
        ("i50,2 2", "an earlier row"),
    ],
)
def test_invalid_vector_error_names_its_row(tmp_path, row, cause):
    (table := tmp_path / "vectors.csv").write_text(f"system,code,vector\n,I50,1 0\n,{row}\n")
    with pytest.raises(InputError, match=f"row 3: .*{cause}"):
        read_vectors(table)
