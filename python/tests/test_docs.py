import pytest
from pages import pages, run_page


@pytest.mark.parametrize("page", pages(with_ray=False))
def test_the_examples_run(page, job, run, tmp_path):
    run_page(page, tmp_path, run)
