"""The manual names what the program has, and nothing else."""

import re
from itertools import pairwise
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

from captures.checks.finding import KINDS
from captures.sample import GpuReading, Sample
from proxy.metrics.registry import Metrics
from tachograph.cli import tachograph
from tachograph.cli.config import members_of
from tests.support.cases import ROOT

PAGES = {path.name: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/**/*.md"))}
OF_OTHER_PROGRAMS = {
    *("--yolo", "--provider", "--add-host", "--clock", "--help", "--base-url", "--json-file"),
    *("--url", "--streaming", "--custom-dataset-type", "--input-file"),
    *("--pwprompt", "--owner", "--unnamed", "--keep-files", "--store"),
    *("--count-steps", "--storage", "--web", "--globoff", "--no-buffer", "--data-binary", "--chat-template-file"),
    *("--api-key", "--stat", "--tuning"),
    *("--jinja", "--models-preset", "--max-model-len", "--enable-auto-tool-choice", "--tool-call-parser"),
    *("--enable-prompt-tokens-details", "--model-path", "--context-length", "--enable-cache-report"),
}


def flags_of(command):
    own = {flag for p in command.params for flag in p.opts + p.secondary_opts}
    return own.union(*map(flags_of, members_of(command).values()))


def test_every_flag_in_the_docs_exists():
    assert set(re.findall(r"--[a-z][a-z-]+", " ".join(PAGES.values()))) - flags_of(tachograph) == OF_OTHER_PROGRAMS


def test_the_metrics_page_lists_every_metric():
    metrics = Metrics()
    metrics.machine.take(Sample(*[1] * 7, gpus=[GpuReading(0, "", *[1] * 6, throttling=[])], swap_used_bytes=1))
    exported = set(re.findall(r"# TYPE (\w+)", metrics.render().decode()))
    assert set(re.findall(r"`(tachograph_\w+)`", PAGES["metrics.md"])) == exported


def test_the_findings_page_lists_every_kind_with_its_fault():
    assert dict(re.findall(r"(?m)^\| `(\w+)` \| (model|backend|tool|client)\b", PAGES["findings.md"])) == {
        name: kind.fault for name, kind in KINDS.items()
    }


def test_each_file_that_the_manual_names_exists():
    pattern = r"`((?:captures|proxy|replay|tachograph|tests|benchmarks)/[\w./-]*)`"
    named = {path for page in PAGES.values() for path in re.findall(pattern, page)}
    assert len(named) > 30 and [path for path in sorted(named) if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"(?m)\]\((docs/[\w/-]+\.md)\) \|", PAGES["README.md"]))
    assert listed == {path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md")}


def blocks_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def links_in(page):
    inline = [token for block in blocks_of(page) for token in block.children or ()]
    return [urlsplit(url) for token in inline if (url := token.attrGet("href") or token.attrGet("src"))]


def anchors_in(page):
    headings = [text.content for tag, text in pairwise(blocks_of(page)) if tag.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_relative_link_and_anchor_leads_somewhere():
    pages = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]
    anchors = {page.resolve(): anchors_in(page) for page in pages}
    links = [(page, link) for page in pages for link in links_in(page) if not (link.scheme or link.netloc)]
    broken = []
    for page, link in links:
        target = (page.parent / unquote(link.path) if link.path else page).resolve()
        if not target.exists() or (link.fragment and link.fragment not in anchors.get(target, ())):
            broken.append(f"{page.relative_to(ROOT)}: {link.geturl()}")
    assert len(links) > 100 and broken == []
