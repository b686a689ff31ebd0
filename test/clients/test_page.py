"""The page at /, in headless Chromium. XFRUN_SCREENSHOTS names a folder for pictures of it."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest
from conftest import run_jsonl
from recordings import syllables, write_wav
from sample_text import BERT, MARIAN, T5, write_lines
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.webelement import WebElement
from selenium.webdriver.support.select import Select
from serving import WHISPER, Reciter, Server, make_endless, wait_until

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b> &amp; é\n  indented'


class Page:
    def __init__(self, driver: webdriver.Chrome) -> None:
        self.driver = driver

    def all(self, selector: str) -> list[WebElement]:
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def __getitem__(self, selector: str) -> WebElement:
        wait_until(lambda: any(element.is_displayed() for element in self.all(selector)), 20)
        return self.all(selector)[0]

    def text(self, selector: str) -> str:
        return self[selector].get_property("textContent")

    def submit(self, form: str) -> None:
        self[f"#{form} .main"].click()
        wait_until(self.all(f"#{form} .main")[0].is_enabled)

    def keep_picture(self, name: str) -> None:
        if folder := os.environ.get("XFRUN_SCREENSHOTS"):
            self.driver.save_screenshot(f"{folder}/{name}.png")


@pytest.fixture(scope="module")
def page() -> Iterator[Page]:
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or "chromium"
    # It may run as root in a container, and reaches nothing but loopback.
    for flag in (
        "headless",
        "no-sandbox",
        "disable-dev-shm-usage",
        "window-size=900,640",
        "no-proxy-server",
        "disable-background-networking",
        "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ):
        options.add_argument("--" + flag)
    service = webdriver.ChromeService(shutil.which("chromedriver") or "chromedriver")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "localhost,127.0.0.1")
        with webdriver.Chrome(options, service) as driver:
            yield Page(driver)


def test_it_asks_for_a_key_and_translates(page: Page, tmp_path: Path) -> None:
    keys = write_lines(tmp_path / "keys", ["a-key"])
    with Server("-m", MARIAN, "-m", T5, "--api-key-file", keys) as server:
        page.driver.get(server.url)
        page["#key"].send_keys("wrong")
        page.submit("login")
        assert "API key" in page.text("#notice")
        page.keep_picture("key")
        page["#key"].clear()
        page["#key"].send_keys("a-key")
        page.submit("login")
        assert [option.text for option in Select(page["#to"]).options] == ["French", "German"]
        text = "The <i>house</i> is wonderful.\nRain."
        page["#source"].send_keys(text)
        page.submit("translate")
        assert page.text("#translation") == run_jsonl("translate", "-m", MARIAN, text)[0]["text"]
        assert not page.all("#translation *")
        page.keep_picture("translate")


def test_a_chat_stays_text(page: Page, tmp_path: Path) -> None:
    reciter = Reciter(tmp_path / "model", [MARKUP])
    with Server("-m", f"<b>name</b>={reciter.path}") as server:
        page.driver.get_log("browser")
        page.driver.get(server.url)
        page["#message"].send_keys(reciter.cues[MARKUP])
        page.submit("chat")
        assert page.text(".assistant") == MARKUP
        page["#message"].send_keys("<b>a</b>\n")
        wait_until(lambda: len(page.all(".user")) == 2 and page["#chat .main"].is_enabled())
        assert not page.all("img, b") and page.driver.title == "xfrun"
        assert page.driver.get_log("browser") == []
        page.keep_picture("chat")
        page["#message"].send_keys("~" * 200)
        page.submit("chat")
        assert "more than the limit" in page.text("#notice")
        assert page["#message"].get_property("value") == "~" * 200


def test_an_answer_can_be_stopped(page: Page, tmp_path: Path) -> None:
    with Server("-m", make_endless(tmp_path / "model")) as server:
        page.driver.get(server.url)
        page["#message"].send_keys("a\n")
        wait_until(lambda: len(page.text(".assistant")) > 10000)
        # The growing answer moves the button, so a click might miss it.
        page["#stop"].send_keys("\n")
        wait_until(lambda: server.metric("queue_places") == 0)
        assert server.metric("steps_total") < 130000


def test_it_transcribes(page: Page, tmp_path: Path) -> None:
    clip = write_wav(tmp_path / "talk.wav", syllables(3, 1))
    with Server("-m", f"hears={WHISPER}", "-m", MARIAN) as server:
        page.driver.get(server.url)
        page["[type=file]"].send_keys(str(clip))
        page.submit("transcribe")
        assert page.text("#transcript") == run_jsonl("transcribe", "-m", WHISPER, clip)[0]["text"]
        page.keep_picture("transcribe")
        page["[data-task=translate]"].click()
        assert page["#source"] and not page.all("#transcript")[0].is_displayed()


def test_it_says_when_it_has_nothing_to_offer(page: Page) -> None:
    with Server("-m", f"vectors={BERT}") as server:
        page.driver.get(server.url)
        assert "vectors" in page.text("#notice")
