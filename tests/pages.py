"""Actions on a Playwright page of the app."""

# Longer than MIN_DISPLAY_MS in screens/review.js, within which Enter is ignored.
ENTER_DELAY_MS = 650


def wait_for_visible_tiles(page):
    """Wait until the app is idle, and each tile within the viewport has been seen and has finished loading."""
    page.wait_for_selector("body[aria-busy=false]")
    page.wait_for_function(
        """() => [...document.querySelectorAll(".tile:not([hidden])")].every(({tile}) =>
            tile.element.getBoundingClientRect().bottom > document.querySelector("main").getBoundingClientRect().bottom
            || tile.isSeen && (tile.isLoaded || tile.isMissing))"""
    )


def press_keys(page, *keys):
    """Press each key once the app accepts it."""
    for key in keys:
        wait_for_visible_tiles(page)
        if key == "Enter":
            page.wait_for_timeout(ENTER_DELAY_MS)
        page.keyboard.press(key)
