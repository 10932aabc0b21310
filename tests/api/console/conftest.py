import json
import re
from html import unescape

import httpx2
import pytest

from counterfoil.api.console.app import Console
from counterfoil.api.console.settings import ConsoleSettings
from counterfoil.api.http import listening, server
from counterfoil.api.settings import Settings
from infra import tools
from infra.browser import chromium
from tests.conftest import require
from tests.support.harness import Log, Running
from tests.support.provider import Provider

MARKUP = '"><img src=x onerror=alert(1)><script>alert(2)</script>\N{RIGHT-TO-LEFT OVERRIDE}'


@pytest.fixture(scope="module")
def browser():
    require("Chromium", tools.find("chromium"))
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    """A test fails if a page's script throws, or breaks the content security policy."""
    context, faults = browser.new_context(), []
    context.set_default_timeout(20_000)
    opened = context.new_page()
    opened.on("pageerror", lambda error: faults.append(str(error)))
    opened.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    opened.on("dialog", lambda dialog: faults.append(dialog.message))
    yield opened
    context.close()
    assert faults == []


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """`make demo`, on a short week."""
    folder = tmp_path_factory.mktemp("demo")
    running = Running(folder, ["demo", "--json", "--port", 0, "--events", 1_500, "--home", folder / "home"], None)
    try:
        running.facts = json.loads(running.said(r"(?s)\{.*\n\}\n")[0])
        running.log = Log(Settings(folder / "home"), running.facts)
        yield running
    finally:
        assert running.stop() == 0


@pytest.fixture
def url(embedded, in_process, monkeypatch):
    """The console of `embedded`, served from this process, with no worker to start for each question."""
    monkeypatch.setattr(embedded.service.workers, "keep_spare", lambda: None)
    with listening.listen("127.0.0.1", 0) as listener:
        address = listening.url_of(listener)
        with server.serving(embedded.service, listener, Console(embedded.service, ConsoleSettings(address)).extras()):
            yield address


def sign_in(page, url, key, path="/"):
    page.goto(url + path)
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Sign out").wait_for()
    page.wait_for_load_state()


def check_layout(page):
    """In a window 360 wide: it fits, its fields have labels, and it has one heading."""
    page.wait_for_load_state()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360, page.url
    fields = page.locator("input:not([type=hidden]), select, textarea")
    assert all(fields.evaluate_all("all => all.map(one => Boolean(one.labels.length || one.ariaLabel))")), page.url
    assert page.locator("h1").count() == 1, page.url


class Visitor(httpx2.Client):
    """A browser with no JavaScript."""

    def __init__(self, url, key=None):
        super().__init__(base_url=url, trust_env=False, timeout=60)
        self.entry = key and self.post("/sign-in", data={"api_key": key})

    def send_form(self, path, **fields):
        token = re.search(r'name="csrf" value="(.*?)"', self.get("/reports").text)[1]
        return self.post(path, data={"csrf": token, **fields})

    def hidden_in(self, page, action):
        """What that page's form sends besides what is typed."""
        (form,) = re.findall(f'(?s)<form[^>]*method="post" action="{re.escape(action)}".*?</form>', self.get(page).text)
        return {name: unescape(value) for name, value in re.findall(r'(?s)"hidden" name="(\w+)" value="(.*?)"', form)}


PEOPLE = {
    "ann": {"email": "ann@example.com", "groups": ["staff", "compliance"]},
    "bob": {"email": "bob@example.com", "groups": ["security"]},
    "eve": {"email": "bob@example.com", "email_verified": False, "groups": ["compliance"]},
    "sam": {"email": "sam@example.com", "groups": ["staff"]},
}


@pytest.fixture
def idp():
    with Provider(dict(PEOPLE), "console", "synthetic") as running:
        yield running


@pytest.fixture
def provider(idp):
    return {
        "COUNTERFOIL_OIDC_ISSUER": idp.url,
        "COUNTERFOIL_OIDC_CLIENT_ID": "console",
        "COUNTERFOIL_OIDC_CLIENT_SECRET": "synthetic",
        "COUNTERFOIL_OIDC_ADMIN_GROUPS": "security",
        "COUNTERFOIL_OIDC_AUDITOR_GROUPS": "compliance, legal",
    }


def through_provider(url, subject, change=lambda address: address):
    visitor = Visitor(url)
    asked = change(visitor.get("/sign-in/provider").headers["location"])
    assert "code_challenge_method=S256" in asked
    visitor.entry = visitor.get(httpx2.post(asked, data={"sub": subject}, trust_env=False).headers["location"])
    return visitor
