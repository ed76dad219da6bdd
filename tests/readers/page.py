"""Uses a report's page in Chromium, and prints what it saw as JSON."""

import json
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

seen = {"complaints": []}
address = Path(sys.argv[1]).resolve().as_uri()
with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path="/usr/bin/chromium").new_page()
    for kind in ["pageerror", "console", "dialog"]:
        page.on(kind, lambda event: seen["complaints"].append(str(event)))
    page.on("request", lambda request: request.url == address or seen["complaints"].append(request.url))
    page.goto(address)

    def settle():
        page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def picture():
        settle()
        return page.evaluate("timeline.canvas.toDataURL()")

    while page.locator("details:not([open])").count():
        page.locator("details:not([open]) > summary").first.click()
        settle()
    seen["text"] = page.inner_text("body")
    seen["tags"] = page.evaluate("[...new Set([...document.querySelectorAll('main *')].map(one => one.localName))]")
    seen["marked"] = page.locator("mark").all_inner_texts()

    seen["sorted"] = []
    for _ in range(2):
        page.locator("#calls th button", has_text="calls").click()
        seen["sorted"].append(page.locator("#calls tbody tr").first.locator("td").all_inner_texts()[:2])

    whole, span = picture(), "timeline.to - timeline.from"
    before = page.evaluate(span)
    page.get_by_role("button", name="Zoom in").click()
    seen["zoom"] = {"factor": round(before / page.evaluate(span)), "redrew": picture() != whole}
    seen["slices"] = page.evaluate("timeline.rows.flatMap(row => row.slices).length")
    seen["on_timeline"] = page.evaluate("sum(timeline.rows.flatMap(row => row.slices), slice => slice.count)")

    # The pointer goes to the middle of the last slice on the last row.
    page.evaluate("last = timeline.rows.at(-1).slices.at(-1); timeline.show(last.start, last.end - last.start)")
    row = page.evaluate("AXIS + ROW * (timeline.rows.length - 0.5)")
    page.locator("canvas").first.hover(position={"x": 600, "y": row})
    seen["tip"] = page.inner_text("#tip")

    seen["backgrounds"] = []
    for scheme in ["light", "dark"]:
        page.emulate_media(color_scheme=scheme)
        seen["backgrounds"].append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
print(json.dumps(seen))
