"""What the prose refers to exists."""

import re

import pytest
from typer.main import get_command

from qsim.cli import build_app
from qsim.reference.templates import templates
from tests.docs.pages import PAGES, ROOT, anchors, inline

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def links(page):
    found = [link.attrs["href"] for link in inline(page, "link_open")]
    found += [image.attrs["src"] for image in inline(page, "image")]
    found += re.findall(r'<img src="(.*?)"', page.read_text(encoding="utf-8"))
    return [link for link in found if "://" not in link]


@each_page
def test_links_lead_somewhere(page):
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert {ROOT / link for link in links(PAGES[0])} >= set(PAGES[1:])


@each_page
def test_commands_and_files_in_the_text_exist(page):
    app = get_command(build_app())
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for code in inline(page, "code_inline"):
        match code.content.split():
            case ["qsim", "init", template] if template[0] != "-":
                assert template in templates()
            case ["qsim", command, *words] if command[0] != "-":
                options = app.commands[command].params
                flags = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
                assert {word for word in words if word.startswith("--")} <= flags, code.content
            case ["make", target, *_]:
                assert target in targets
            case [file] if re.fullmatch(r"(benchmarks|configs|examples)/[a-z_-]+\.\w+", file):
                assert (ROOT / file).exists()
