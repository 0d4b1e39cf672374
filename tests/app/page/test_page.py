import json
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from app import EXAMPLE_JOURNEY_PATH
from tests.journeys import load_example, make_patient, make_visit
from tests.processes import run_server
from tests.resources import load_example_resources, make_bundle

API_KEY = "open-sesame"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def server():
    with run_server("--demo", "--workers", 1, env={"BEHRT_API_KEYS": API_KEY}) as server:
        server.headers["Authorization"] = f"Bearer {API_KEY}"
        yield server


@pytest.fixture
def authenticated_page(page, server):
    """The page with a valid API key. Fails on a cross-origin request or an uncaught error."""
    errors, base_url = [], str(server.base_url)
    page.on("pageerror", errors.append)
    page.on("request", lambda request: request.url.startswith(base_url) or errors.append(request))
    page.goto(base_url)
    page.get_by_label("API key").fill(API_KEY)
    page.keyboard.press("Enter")
    expect(page.get_by_text("Demo model.")).to_be_visible()
    yield page
    assert errors == []


def submit_record(page, document):
    page.locator("#custom-input").evaluate("details => details.open = true")
    page.get_by_label("JSON").fill(document if isinstance(document, str) else json.dumps(document))
    page.get_by_role("button", name="Score").click()


def fetch_formatted_risk(server, document, task):
    return f"{server.post('/predict', json=document).json()['scores'][task]['probability']:.1%}"


def focus_with_tab_key(page, selector):
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    pytest.fail(f"{selector} was not focused after 60 Tab presses")


def test_keyboard_selects_a_risk_and_excludes_an_entry(authenticated_page, server):
    focus_with_tab_key(authenticated_page, "[data-example='example.json']")
    authenticated_page.keyboard.press("Enter")
    expect(authenticated_page.locator("[data-task=mortality] strong")).to_have_text(
        fetch_formatted_risk(server, load_example(), "mortality")
    )
    expect(authenticated_page.locator(".reasons li").first).to_contain_text("heart failure")
    expect(authenticated_page.locator(".reasons li").first).to_contain_text("raises")
    expect(authenticated_page.get_by_text("associations in the training data")).to_be_visible()
    expect(authenticated_page.locator("#explanation thead")).to_contain_text("2026-01-12")

    focus_with_tab_key(authenticated_page, "[name=task]")
    authenticated_page.keyboard.press("ArrowDown")
    expect(authenticated_page.locator("#explanation strong")).to_contain_text("Hospital mortality")
    focus_with_tab_key(authenticated_page, "[data-path='visits[0].diagnoses[0]']")
    authenticated_page.keyboard.press("Space")
    edited_journey = load_example()
    del edited_journey["visits"][0]["diagnoses"][0]
    expect(authenticated_page.locator("#risk-change")).to_contain_text(
        f"to {fetch_formatted_risk(server, edited_journey, 'hospital_mortality')}"
    )
    authenticated_page.keyboard.press("Space")
    expect(authenticated_page.locator("#risk-change")).to_contain_text("Untick")


def test_markup_in_a_record_is_rendered_as_text(authenticated_page):
    markup, document = '<img src=x onerror="throw 1"><b>bold</b>', load_example()
    document["patient_id"] = markup
    document["visits"][0]["medications"].append(markup)
    document["visits"][0]["labs"][0]["unit"] = markup
    submit_record(authenticated_page, document)
    for selector in ("#patient-summary", "#timeline", "#explanation"):
        expect(authenticated_page.locator(selector)).to_contain_text(markup)
    expect(authenticated_page.locator("#warnings")).to_contain_text("visits[0].medications[2]")
    assert authenticated_page.locator("main img, main b").count() == 0


def test_uploaded_fhir_bundle_renders_within_a_mobile_viewport(authenticated_page, server):
    authenticated_page.set_viewport_size({"width": 360, "height": 740})
    authenticated_page.locator("#file").set_input_files(
        file := EXAMPLE_JOURNEY_PATH.with_name("example-fhir.json")
    )
    assessment = server.post("/predict/fhir", content=file.read_bytes()).json()["entry"][0][
        "resource"
    ]
    risk = f"{assessment['prediction'][0]['probabilityDecimal']:.1f}%"
    expect(authenticated_page.locator("#explanation strong")).to_have_text(f"Mortality: {risk}")
    for name in ("Attention", "Model card"):
        authenticated_page.locator("summary", has_text=name).click()
    expect(authenticated_page.locator("#attention")).to_contain_text("Head 4")
    expect(authenticated_page.locator("#card")).to_contain_text("AUROC")
    assert authenticated_page.evaluate("document.documentElement.scrollWidth") <= 360


def test_invalid_record_shows_an_error_and_hides_the_previous_result(authenticated_page):
    authenticated_page.get_by_role("button", name="Example: cancer").click()
    expect(authenticated_page.locator(".reasons li").first).to_contain_text(
        "malignant", ignore_case=True
    )
    for document, expected_message in (
        ("{", "not JSON"),
        (load_example() | {"birth_date": "soon"}, "birth_date"),
    ):
        submit_record(authenticated_page, document)
        expect(authenticated_page.get_by_role("alert")).to_contain_text(expected_message)
        expect(authenticated_page.locator("#result")).to_be_hidden()


def test_invalid_api_key_is_rejected(page, server):
    page.goto(str(server.base_url))
    page.get_by_label("API key").fill("wrong")
    with page.expect_response(lambda response: "authorization" in response.request.headers):
        page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("valid API key")
    expect(page.locator("#model-card")).to_be_hidden()


def test_withheld_scores_show_their_reason_and_the_coverage(authenticated_page):
    set_aside = [{"reason": "rows with no code", "kind": "labs", "count": 37, "withholds": True}]
    submit_record(authenticated_page, load_example() | {"set_aside": set_aside})
    expect(authenticated_page.locator("#withheld li")).to_contain_text("Hospital mortality")
    expect(authenticated_page.locator("#withheld li")).to_contain_text("(rows with no code)")
    expect(authenticated_page.locator("#warnings")).to_contain_text("37 rows with no code")
    lab_row = authenticated_page.locator("#coverage tr", has_text="Labs")
    expect(lab_row.locator("td:visible").last).to_have_text("37")
    expect(authenticated_page.locator(".risk")).to_have_count(0)


def test_live_journey_is_explained_and_rescored(authenticated_page):
    start = (datetime.now(UTC) - timedelta(hours=5)).isoformat()
    labs = [{"code": "2524-7", "value": 15, "comparator": ">", "unit": "mmol/L", "time": start}]
    visit = make_visit(start, None, "I50.9", labs=labs)
    submit_record(authenticated_page, make_patient(visit, as_of="now"))
    expect(authenticated_page.locator("#explanation strong")).to_contain_text("%")
    expect(authenticated_page.locator("#timeline")).to_contain_text(">15 mmol/L")
    authenticated_page.locator("[data-path='visits[0].labs[0]']").click()
    expect(authenticated_page.locator("#risk-change")).to_contain_text("% to ")


def test_bundle_with_an_unreadable_resource_lists_it_once(authenticated_page):
    resources = load_example_resources()
    condition = next(resource for resource in resources if resource["resourceType"] == "Condition")
    uncoded_condition = condition | {"id": "uncoded", "code": {}}
    submit_record(authenticated_page, make_bundle(*resources, uncoded_condition))
    items = authenticated_page.locator("#warnings li", has_text="1 resources with no code")
    expect(items).to_have_count(1)
