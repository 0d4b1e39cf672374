import os
import shutil
import string
from functools import cache
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings
from playwright.sync_api import sync_playwright
from transformers import BertConfig, BertModel, BertTokenizer

from app import DEMO_BUNDLE_PATH
from behrt.artifacts.artifact import Bundle, Checkpoint
from behrt.inference.scorer import Scorer
from model_export.bundle import export_bundle
from tests.processes import run_server
from training.options import TrainingOptions
from training.trainer.pipeline import train_model

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Extra threads do not speed up tiny models, and they compete with the test servers for CPU.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def demo():
    return Scorer.from_bundle(Bundle(DEMO_BUNDLE_PATH))


@pytest.fixture(scope="session")
def demo_server():
    with run_server("--demo", "--reasons-seconds", 0) as server:
        yield server


@pytest.fixture(scope="session")
def language_model(tmp_path_factory):
    """A tiny untrained BERT in a local directory, so that training needs no network."""
    directory = tmp_path_factory.mktemp("language-model")
    characters = string.ascii_lowercase + string.digits
    tokens = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *characters,
        *(f"##{character}" for character in characters),
    ]
    tokenizer = BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})
    tokenizer.model_max_length = 24
    tokenizer.save_pretrained(directory)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    BertModel(BertConfig(vocab_size=len(tokens), intermediate_size=16, **sizes)).save_pretrained(
        directory
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BEHRT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield str(directory)


@pytest.fixture(scope="session")
def finetune(tmp_path_factory, language_model):
    """Train a tiny model briefly, and open its checkpoint."""

    def train_checkpoint(data, **overrides):
        defaults = {
            "size": "tiny",
            "epochs": 1,
            "pretrain_epochs": 1,
            "language_model": language_model,
        }
        options = TrainingOptions(
            str(data), tmp_path_factory.mktemp("checkpoint"), **defaults | overrides
        )
        train_model(options, finetuning=True)
        return Checkpoint(options.out)

    return train_checkpoint


@pytest.fixture(scope="session")
def bundled(tmp_path_factory):
    def export_checkpoint(checkpoint):
        output_directory = tmp_path_factory.mktemp("bundle")
        export_bundle(checkpoint.directory, output_directory)
        return Bundle(output_directory)

    return export_checkpoint


@pytest.fixture(scope="session")
def trained(finetune, bundled):
    """The checkpoint and the bundle of an architecture, trained on a few synthetic patients."""

    @cache
    def train_and_export(architecture="dk-exbehrt"):
        checkpoint = finetune("demo:300", architecture=architecture)
        return checkpoint, bundled(checkpoint)

    return train_and_export


@pytest.fixture(scope="session")
def shared_data():
    if not (directory := os.environ.get("BEHRT_SHARED_DATA")):
        pytest.skip("BEHRT_SHARED_DATA is not set to a directory of public data")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.fail("These tests need Chromium on the PATH: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    with browser.new_page() as browser_page:
        yield browser_page
