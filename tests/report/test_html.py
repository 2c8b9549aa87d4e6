from html.parser import HTMLParser

from meta_kernels import TensorSpec, trace
from tests.report.programs import B, chain, example, named, partial, training_step


class Page(HTMLParser):
    """Each row of the tree as (classes, words, the folds round it), where a fold is [name, is_open]."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.words, self.rows = set(), [], [], []
        self._folds, self._inside = [], []
        self.feed(html)
        assert not self._folds

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs
        if tag == "details":
            self._folds.append([None, "open" in dict(attrs)])
        elif tag == "div" and "section" not in self._inside:
            self.rows.append((dict(attrs)["class"].split(), [], list(self._folds)))
        if tag in ("div", "section"):
            self._inside.append(tag)

    def handle_endtag(self, tag):
        if tag in ("details", "div", "section"):
            (self._folds if tag == "details" else self._inside).pop()

    def handle_data(self, data):
        self.words.append(data)
        if self._folds and self._folds[-1][0] is None:
            self._folds[-1][0] = data
        elif self._inside == ["div"] and data.strip():
            self.rows[-1][1].append(data.strip())


def test_ops_sit_in_their_modules_beside_the_conditions():
    report = example()
    page = Page(report.to_html())
    found = {words[1]: (words[3], [name for name, _ in folds]) for _, words, folds in page.rows}
    assert found.keys() == {step.name for step in report.steps}
    assert found["mm_default"] == ("float32[B, S]", ["head", "project"])
    assert {"K == 8", "B != 1", "0 <= u0 <= B*S"} <= set(page.words)


def test_the_failing_op_and_its_feeders_are_marked_and_in_view():
    page = Page(partial(example, 7).to_html())
    marked = {words[1]: classes[1] for classes, words, folds in page.rows if classes[1:] and all(f[1] for f in folds)}
    assert marked == {"x": "fed", "t_default": "fed", "mm_default": "failed"}
    links = {value for key, value in page.attributes if key == "href"}
    assert len(links) == 3
    assert links == {f"#{value}" for key, value in page.attributes if key == "id"}


def test_the_page_needs_nothing_else():
    html = training_step().to_html()
    page = Page(html)
    assert page.tags.isdisjoint({"script", "link", "img", "iframe"})
    assert "url(" not in html and "@import" not in html


def test_names_are_escaped():
    name = '"><img src=x>&amp;'
    for report in (named(name), trace(lambda x: {name: x, "<img>": name}, TensorSpec((B,)))):
        page = Page(report.to_html())
        assert "img" not in page.tags and "src" not in dict(page.attributes)
        assert any(name in words for words in page.words)


def test_a_long_list_is_folded_and_whole():
    page = Page(chain(1000).to_html())
    assert [int(words[0]) for _, words, _ in page.rows] == list(range(1000))
    assert not any(folds[0][1] for _, _, folds in page.rows)
