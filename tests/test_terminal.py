import logging
import subprocess
import sys

import pytest

from planktosift.terminal import quote_argument, redirect_log


@pytest.mark.parametrize("argument", ["lab", "C:\\data\\lab", "the lab's (new) & old", "a,b;c"])
def test_quoted_argument_round_trips_through_shell(argument):
    line = f'{quote_argument(sys.executable)} -c "import sys; print(sys.argv[1:])" {quote_argument(argument)}'
    assert subprocess.check_output(line, shell=True, text=True).strip() == str([argument])


def test_dollar_is_single_quoted_for_powershell():
    assert quote_argument("D:\\Ann's $data", windows=True) == "'D:\\Ann''s $data'"


def test_redirect_log_uses_innermost_callback():
    logger = logging.getLogger("planktosift.example")
    outer_messages = []
    inner_messages = []
    with redirect_log(outer_messages.append):
        with redirect_log(inner_messages.append):
            logger.info("100% [bold]")
        logger.warning("warning")
        logger.debug("debug")
    assert inner_messages == ["100% [bold]"]
    assert outer_messages == ["warning"]
