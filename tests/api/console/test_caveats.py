"""The console says what the command line does."""

import re

from playwright.sync_api import expect

from counterfoil.api.demo.story import CULPRIT, PERSON
from tests.api.console.conftest import sign_in


def test_a_task_a_person_and_an_agent_are_shown_with_their_delegates(demo, page):
    url = demo.facts["url"]
    sign_in(page, url, demo.facts["auditor_key"], "/tasks/churn")
    expect(page.get_by_role("region", name="Tasks below it").get_by_role("row")).to_have_count(3)
    for path in ("/tasks/churn", "/agents/orch", f"/person?name={PERSON}"):
        page.goto(url + path)
        expect(page.get_by_role("alert").first).to_contain_text("exporter: table.export")
        expect(page.get_by_text("0 of 3 calls allowed")).to_be_visible()
    page.goto(f"{url}/decisions?task_id=churn")
    expect(page.get_by_role("heading", name="22 decisions")).to_be_visible()
    page.get_by_label("Their delegates").select_option(label="Left out")
    page.get_by_role("button", name="Filter").click()
    expect(page.get_by_role("heading", name="3 decisions")).to_be_visible()
    expect(page.get_by_role("note")).to_contain_text("leaves out 19 calls")


def test_one_incident_has_one_figure_and_links_keep_the_period(demo, page):
    sign_in(page, demo.facts["url"], demo.facts["auditor_key"], f"/agents/{CULPRIT}")
    assert demo.log.cli("incident", "--agent", CULPRIT, "--json").json["seconds_to_revocation"] == 32 * 60
    expect(page.get_by_text("32 minutes")).to_be_visible()
    assert "until" not in page.get_by_role("main").get_by_role("link", name="Decisions").get_attribute("href")
    page.goto(demo.facts["url"] + "/?since=30d")
    page.get_by_role("link", name=CULPRIT).click()
    assert page.url.endswith("since=30d")


def test_no_rows_is_no_all_clear_when_the_question_is_in_doubt(demo, page):
    url = demo.facts["url"]
    sign_in(page, url, demo.facts["auditor_key"])
    for path in (
        "/reports/late-allows?since=2099-01-01",
        "/reports/quiet-periods?until=2001-01-01",
        "/decisions?agent_id=orc",
    ):
        page.goto(url + path)
        expect(page.get_by_role("note")).to_be_visible()
        expect(page.locator(".empty")).to_contain_text("that shows nothing")
    page.goto(f"{url}/evidence?agent_id=exportr")
    with page.expect_download():
        page.get_by_role("button", name="Download the bundle").click()
    expect(page.get_by_role("alert")).to_contain_text("Did you mean exporter")


def test_an_uploaded_sample_is_called_one(demo, page, tmp_path):
    demo.log.cli("evidence", "--out", tmp_path / "b.zip", "--complete", "--sample", 25, "--seed", "theirs")
    sign_in(page, demo.facts["url"], demo.facts["auditor_key"], "/evidence")
    page.get_by_label("Bundle, up to").set_input_files(tmp_path / "b.zip")
    page.get_by_role("button", name="Verify").click()
    expect(page.get_by_role("status").last).to_contain_text(
        re.compile(r"a sample of 25 .* from 1,\d{3} .* seed theirs")
    )
    expect(page.get_by_role("main")).not_to_contain_text("none that matches was left out")


def test_sql_as_of_now_is_not_called_pinned_and_a_long_paste_is_not_cut(demo, page):
    sign_in(page, demo.facts["url"], demo.facts["auditor_key"], "/sql?sql=SELECT+max(seq)+FROM+events&at=now")
    last = page.get_by_role("cell").inner_text()
    expect(page.get_by_role("main")).not_to_contain_text("is pinned")
    assert page.locator("form[data-download] [name=at]").input_value() == last
    page.get_by_role("link", name="Pin it there").click()
    expect(page.get_by_role("cell")).to_have_text(last)
    page.get_by_label("SQL", exact=True).fill("SELECT 1" + " " * 25_000 + "+ 41")
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_role("cell")).to_have_text("42")
    page.get_by_role("link", name="Denial bursts").click()
    expect(page.get_by_role("cell", name=CULPRIT)).to_be_visible()


def test_an_admin_who_revokes_second_is_told_that_their_reason_was_not_recorded(demo, page):
    sign_in(page, demo.facts["url"], demo.facts["admin_key"], "/agents/log-summarizer/revoke")
    demo.log.call("revoke_agent", agent_id="log-summarizer", reason="first")
    page.get_by_label("Reason").fill("second")
    page.get_by_role("button", name="Revoke log-summarizer").click()
    expect(page.get_by_role("main")).to_contain_text("Your reason was not recorded")


def test_a_task_says_how_many_sub_tasks_it_leaves_out(demo, page):
    fields = {
        "agent_id": "docs-writer",
        "allowed_actions": ["repo.read"],
        "scope": {"repo": "acme/handbook"},
        "ttl_seconds": 60,
    }
    for _ in range(105):
        demo.log.call("issue_task", parent_task_id="try-it", **fields)
    sign_in(page, demo.facts["url"], demo.facts["auditor_key"], "/tasks/try-it")
    expect(page.get_by_role("main")).to_contain_text("Only the first 100 of 105")
