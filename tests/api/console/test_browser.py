"""The console in Chromium."""

import csv
import re

import pytest
from playwright.sync_api import expect

from counterfoil.api.console.pages.sql import examples
from counterfoil.api.demo.story import CULPRIT
from infra.screenshots import pages
from tests.api.console.conftest import MARKUP, Visitor, check_layout, sign_in
from tests.support.forgery import Key, resign, unprotect
from tests.support.harness import ORIGIN, cli, eventually

expect.set_options(timeout=20_000)


def download(page, button, path):
    with page.expect_download() as started:
        page.get_by_role("button", name=button).click()
    started.value.save_as(path)
    return path


def pin(page, key):
    page.get_by_label("verifier key").fill(key)
    page.get_by_role("button", name="Pin", exact=True).click()


def test_a_review_from_a_denial_burst_to_a_bundle_that_verifies(demo, page, tmp_path):
    facts = demo.facts
    page.goto(facts["console"])
    expect(page.locator("h1")).to_contain_text(CULPRIT)
    assert Visitor(facts["url"]).get(facts["console"]).status_code == 401
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_role("region", name="Agents that need a look").get_by_role("link").first).to_have_text(CULPRIT)
    page.get_by_role("link", name="Reports").click()
    page.get_by_role("link", name="Denial bursts").click()
    page.get_by_role("link", name=CULPRIT).click()
    expect(page.get_by_text("0 of 4 calls allowed")).to_be_visible()
    page.get_by_role("main").get_by_role("link", name="Decisions").click()
    page.get_by_label("Reason").select_option(label="Resource outside task scope")
    page.get_by_role("button", name="Filter").click()
    expect(page.get_by_role("heading", name="3 decisions")).to_be_visible()
    denials, rows = page.url, list(csv.DictReader(download(page, "Download CSV", tmp_path / "rows.csv").open()))
    assert [row["code"] for row in rows] == ["resource_out_of_scope"] * 3
    page.get_by_role("link", name=rows[0]["seq"], exact=True).click()
    expect(page.locator("tr.turning")).to_contain_text("The resource is in scope")
    expect(page.locator("#verdict")).to_contain_text("Pin the log's key")
    pin(page, facts["verifier_key"])
    expect(page.locator("#verdict")).to_contain_text("Verified in this browser")
    page.get_by_role("link", name="Replay from here").click()
    expect(page.get_by_role("row", name="split-billing")).to_contain_text("active")
    page.goto(denials)
    page.get_by_role("link", name="Make evidence").click()
    page.get_by_label("Complete").check()
    bundle = download(page, "Download the bundle", tmp_path / "bundle.zip")
    verdict = cli("verify", bundle, "--key", facts["verifier_key"], "--json").json
    assert (verdict["bundle"]["kind"], verdict["bundle"]["rows"]) == ("complete", 3)
    for content, said in (
        (bundle.read_bytes(), "Intact. This complete bundle holds 3"),
        (b"no zip", "The file cannot"),
    ):
        page.get_by_label("Bundle, up to").set_input_files({"name": "b.zip", "mimeType": "x/y", "buffer": content})
        page.get_by_role("button", name="Verify").click()
        expect(page.get_by_role("main")).to_contain_text(said)


def test_every_page_fits_a_narrow_window_labels_its_fields_and_loads_nothing_from_elsewhere(demo, page):
    url, asked = demo.facts["url"], []
    page.on("request", lambda request: asked.append(request.url))
    page.set_viewport_size({"width": 360, "height": 700})
    sign_in(page, url, demo.facts["admin_key"])
    for name, path in pages(demo.facts).items():
        assert page.goto(url + path).status == {"missing": 404, "sql-error": 400}.get(name, 200), name
        check_layout(page)
    assert all(one.startswith(f"{url}/") for one in asked)


def test_the_api_can_be_browsed_and_tried_with_nothing_from_elsewhere(demo, page):
    url, asked = demo.facts["url"], []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(f"{url}/docs")
    for key, shown in (("wrong", "The API key is not valid"), (demo.facts["auditor_key"], "Decide a call and record")):
        page.get_by_label("API key").fill(key)
        page.get_by_role("button", name="Open").click()
        expect(page.locator("#api")).to_contain_text(shown)
    page.get_by_text("List a page of the agents").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text(CULPRIT)
    assert all(one.startswith((f"{url}/", "data:")) for one in asked)


def test_the_histogram_the_slider_and_the_editor_work_by_keyboard(demo, page):
    sign_in(page, demo.facts["url"], demo.facts["auditor_key"], "/decisions")
    bars = page.locator(".histogram a")
    since, until = bars.nth(1).get_attribute("data-since"), bars.nth(3).get_attribute("data-until")
    bars.first.focus()
    for key in ("ArrowRight", "Shift+ArrowRight", "Shift+ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_label("From (UTC)")).to_have_value(since)
    expect(page.get_by_label("To (UTC)")).to_have_value(until)
    page.go_back()
    bars.nth(3).drag_to(bars.nth(1))
    expect(page.get_by_label("To (UTC)")).to_have_value(until)
    page.goto(demo.facts["url"] + "/replay?at=100")
    page.get_by_role("slider").press("ArrowRight")
    page.wait_for_url("**/replay?at=101")
    page.get_by_role("link", name="SQL").press("Enter")
    page.get_by_label("SQL").fill("SELECT agnt FROM decisions")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("LINE 1: SELECT agnt")
    expect(page.get_by_label("SQL")).to_have_value("SELECT agnt FROM decisions")


def test_every_example_runs(demo):
    assert len(examples()) > 8
    for sql in examples().values():
        assert demo.log.call("query", sql=sql)["columns"]
    demo.log.close()


def test_an_admin_sees_what_a_revocation_ends_and_an_auditor_cannot_revoke(embedded, serve, page):
    key, auditor = embedded.populate(1), embedded.call("issue_key", role="auditor", name="ann")["api_key"]
    embedded.agent("helper")
    embedded.task("child", agent_id="helper", parent_task_id="job", ttl_seconds=600)
    server = serve(embedded)
    sign_in(page, server.url, auditor, "/agents/bot")
    expect(page.get_by_role("link", name="Revoke")).to_have_count(0)
    assert page.goto(f"{server.url}/agents/bot/revoke").status == 403
    for path in ("/agents/bot/revoke", "/tasks/job/revoke"):
        assert Visitor(server.url, auditor).send_form(path, reason="Because").status_code == 403
    assert server.ask(key).json()["decision"] == "ALLOW"
    page.get_by_role("button", name="Sign out").click()
    sign_in(page, server.url, embedded.admin_key, "/agents/bot")
    page.get_by_role("link", name="Revoke").click()
    expect(page.get_by_role("region", name="Tasks that would end")).to_contain_text(re.compile("child.*job", re.S))
    page.get_by_label("Reason").fill("Went astray")
    page.get_by_role("button", name="Revoke bot").click()
    expect(page.get_by_text("Its next call will be denied")).to_be_visible()
    assert server.ask(key).json()["code"] == "agent_revoked"
    assert [one["actor"] for one in embedded.events("agent.revoked")] == ["admin:initial"]


def test_what_agents_sent_stays_text_on_every_page_and_in_the_live_tail(embedded, serve, page):
    embedded.populate()
    hostile = dict.fromkeys(("agent_id", "task_id", "action", "resource"), MARKUP)
    seqs = [embedded.ask(**hostile)["seq"], embedded.ask(resource=MARKUP)["seq"]]
    server, shown = serve(embedded), MARKUP[:-1] + "\\u202e"
    sign_in(page, server.url, embedded.admin_key)
    paths = ["/", "/agents/bot", "/tasks/job", "/sql?sql=FROM+decisions", *(f"/events/{seq}" for seq in seqs)]
    for path in [*paths, f"/decisions?resource={MARKUP}"]:
        page.goto(server.url + path)
        expect(page.get_by_role("main")).to_contain_text(shown)
        expect(page.locator("main img, main script")).to_have_count(0)
    page.goto(f"{server.url}/decisions?decision=DENY")
    page.get_by_role("button", name="Live tail").click()
    server.ask()
    seq = server.ask(**hostile).json()["seq"]
    expect(page.locator("#decisions tr")).to_have_count(3)
    expect(page.locator("#decisions tr").first).to_contain_text(re.compile(f"^{seq}.*{re.escape(shown)}"))
    expect(page.locator("main img, main script")).to_have_count(0)


def test_the_banner_names_each_altered_entry_that_was_opened(embedded, serve, page):
    embedded.populate(3)
    server, entries = serve(embedded), embedded.entries()
    sign_in(page, server.url, embedded.admin_key)
    unprotect(embedded)
    for seq in (6, 7):
        embedded.sql("UPDATE entries SET entry = ? WHERE seq = ?", [entries[seq].replace(b"acme", b"acne"), seq])
        page.goto(f"{server.url}/events/{seq}")
    expect(page.locator(".alarm")).to_contain_text(re.compile(r"Entry 6 .* Entry 7 "))


def test_no_key_can_be_typed_before_the_script_that_would_take_it_has_come(embedded, serve, page):
    embedded.populate(3)
    server, held = serve(embedded), []
    sign_in(page, server.url, embedded.admin_key)
    page.route("**/exhibit.js", lambda route: held.append(route))
    with page.expect_request("**/exhibit.js"):
        page.goto(f"{server.url}/events/8", wait_until="commit")
    expect(page.get_by_label("verifier key")).to_be_disabled()
    expect(page.get_by_role("button", name="Pin", exact=True)).to_be_disabled()
    held[0].continue_()
    pin(page, embedded.vkey)
    expect(page.locator("#verdict")).to_contain_text("Verified in this browser")


HOLD_CHECKS = """() => {
  const verify = crypto.subtle.verify.bind(crypto.subtle);
  const released = new Promise((release) => (window.release = release));
  window.stopHolding = () => delete crypto.subtle.verify;
  crypto.subtle.verify = (...given) => ((window.isHeld = true), released.then(() => verify(...given)));
}"""


def test_a_slow_check_under_one_key_gives_no_verdict_for_the_next(embedded, serve, page):
    embedded.populate(3)
    sign_in(page, serve(embedded).url, embedded.admin_key, "/events/8")
    expect(page.locator("#verdict")).to_contain_text("under the key that this server offers")
    page.evaluate(HOLD_CHECKS)
    pin(page, embedded.vkey)
    eventually(lambda: page.evaluate("window.isHeld"))
    expect(page.locator("#verdict")).to_have_text("Checking…")
    page.evaluate("stopHolding()")
    pin(page, Key(ORIGIN).vkey)
    expect(page.locator("#verdict")).to_contain_text("not one of this log's")
    page.evaluate("release()")
    page.wait_for_timeout(500)
    assert "not one of this log's" in page.locator("#verdict").inner_text()


@pytest.mark.parametrize("damage", ["edited", "signed again", "deleted"])
def test_an_entry_altered_in_the_database_fails_in_the_browser(postgres, serve, page, damage):
    postgres.populate(3)
    postgres.call("rotate_signing_key")
    server, entries = serve(postgres, env={"COUNTERFOIL_VERIFY_EVERY": "0.5"}), postgres.entries()
    sign_in(page, server.url, postgres.admin_key, "/events/8")
    pin(page, Key(ORIGIN).vkey)
    expect(page.locator("#verdict")).to_contain_text("not one of this log's")
    pin(page, postgres.vkey)
    expect(page.locator("#verdict")).to_contain_text("Verified in this browser")
    forged = entries[8].replace(b"DENY", b"ALLOW")
    if damage == "signed again":
        forged = resign(entries[:8], [{**postgres.events()[8], "actor": "local:x"}], Key.stolen_from(postgres))[8]
    unprotect(postgres)
    postgres.sql("UPDATE entries SET entry = ? WHERE seq = 8", [forged])
    if damage == "deleted":
        postgres.sql("DELETE FROM entries WHERE seq = 8")
    page.reload()
    cause = {"edited": "changed after it was signed", "signed again": "inclusion proof", "deleted": "is missing"}[
        damage
    ]
    expect(page.locator("#verdict.bad")).to_contain_text(re.compile(f"Verification failed.*{cause}"))
    eventually(lambda: server.get("/v1/status").json()["findings"], seconds=90)
    page.goto(f"{server.url}/reports")
    expect(page.get_by_role("alert")).to_contain_text("The log failed verification")
