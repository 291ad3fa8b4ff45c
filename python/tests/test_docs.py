import re

import pytest
from conftest import ROOT
from pages import pages, run_page

import oarlock


@pytest.mark.parametrize("page", pages(with_ray=False))
def test_the_examples_run(page, job, run, tmp_path):
    run_page(page, tmp_path, run)


def test_the_manual_lists_the_public_names_and_no_others():
    page = (ROOT / "docs" / "fleet-python.md").read_text()
    listed = re.findall(r"^\| `(oarlock[\w.]*)`.*? \| (.*) \|$", page, re.MULTILINE)
    named = {word for code in re.findall(r"`([\w.]+)[`(]", page) for word in code.split(".")}
    assert len(listed) > 10
    for module, names in listed:
        owner = eval(module, {"oarlock": oarlock})
        assert [name for name in re.findall(r"`(\w+)`", names) if not hasattr(owner, name)] == []
        public = vars(owner).get("__all__") or [*oarlock._paddle.__all__, *oarlock._tensor.__all__]
        assert set(public) - named == set(), module
