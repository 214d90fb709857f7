from bench.chart import CHART, PAGE, draw


def test_the_chart_shows_the_figures_of_its_page():
    assert CHART.read_text() == draw(PAGE.read_text()), "Run scripts/generate"
