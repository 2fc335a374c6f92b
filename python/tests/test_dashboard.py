"""The dashboard, in a real Chromium that can reach nothing but loopback."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import eventually, scaler, status
from playwright.sync_api import expect, sync_playwright

from scaler_hpc import _bridge

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if "TESTRIG_NO_SKIPS" in os.environ else pytest.skip)("needs chromium")
    with sync_playwright() as playwright:
        only_loopback = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        page = playwright.chromium.launch(executable_path=chromium, args=only_loopback).new_page()
        troubles = []
        page.on("pageerror", troubles.append)
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or troubles.append(request.url))
        page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else troubles.append(dialog.message))
        yield page
        assert troubles == []


def first_column(page):
    return page.locator("#tasks tbody td:first-child")


def test_a_sweep_from_its_submission_to_its_retry(page):
    scaler("up")
    page.goto(scaler("dashboard").strip())
    expect(page.locator("#sweeps")).to_contain_text("No sweeps yet")
    assert "token" not in page.url

    wait = 'until [ -e "$1" ]; do sleep 0.1; done'
    script = (
        f"await() {{ {wait}; }}; echo {{v}}; await more; echo later; await go; [ -e fixed ] || {{ echo {{v}} $$ >&2; exit 3; }}"
    )
    scaler("submit", "--name=fit", f"--param=v={MARKUP},{MARKUP}!,{MARKUP}", "--shell", script)
    expect(page.locator("#decisions")).to_contain_text("Requested 1 pilot")
    expect(page.locator("#history .line.pilots")).to_have_count(1)
    expect(page.locator("#tracks rect.running")).not_to_have_count(0)

    page.locator("#tasks tbody tr").first.click()
    expect(page.locator("#stdout")).to_have_text(MARKUP)
    Path("more").touch()
    expect(page.locator("#stdout")).to_contain_text("later")
    page.click("text=Close")

    Path("go").touch()
    expect(page.locator("#causes tbody td:first-child")).to_have_text(["2", "1"])
    expect(page.locator("#causes")).to_contain_text(MARKUP)
    assert page.locator("main img, main script, dialog img").count() == 0

    Path("fixed").touch()
    page.click("#retry")
    expect(page.locator("#sweeps")).to_contain_text("3 / 3")
    expect(page.locator("#runtimes rect")).not_to_have_count(0)


def test_a_million_tasks_are_paged_filtered_and_cancelled(page):
    scaler("up")
    scaler("submit", "--paused", "--array=1-1000000", "true")
    scaler("cancel", "1:777777")
    page.goto(scaler("dashboard").strip())
    page.click("#next")
    expect(first_column(page).first).to_have_text("16")
    page.fill("#jump input", "999999")
    page.press("#jump input", "Enter")
    expect(first_column(page)).to_have_text(["999999", "1000000"])
    page.click("[data-state=cancelled]")
    expect(first_column(page)).to_have_text(["777777"])
    page.click("#cancel")
    expect(page.locator("#outcome")).to_have_text("Cancelled 999,999 tasks.")
    assert status()["tasks"]["cancelled"] == 1_000_000


def test_with_no_server_the_command_serves_it_and_a_retry_starts_one(page):
    subprocess.run([_bridge.binary(), "run", "test", "-e", "fixed"], check=False)
    scaler("down")
    with subprocess.Popen([_bridge.binary(), "dashboard"], stdout=subprocess.PIPE, text=True) as command:
        try:
            link = command.stdout.readline().strip()
            page.goto(link.split("#")[0])
            expect(page.locator("#trouble")).to_contain_text("no valid token")
            page.goto(link)
            expect(page.locator("#server")).to_contain_text("no server has been up since")
            Path("fixed").touch()
            page.click("#retry")
            eventually(lambda: status()["tasks"]["done"] == 1)
        finally:
            command.send_signal(signal.SIGINT)
    expect(page.locator("#trouble")).to_contain_text("does not answer")
