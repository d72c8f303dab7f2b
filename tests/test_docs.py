"""The manual's configuration keys, quoted messages, paths and links, checked against the source."""

import ast
import functools
import re
from collections import Counter
from urllib.parse import urlsplit

import msgspec
import pytest
from msgspec import inspect as schema

from edge.config import Config, read_config
from edge.monitoring.rules import Rules
from tests.support import ROOT

DOCS_DIRECTORY = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS_DIRECTORY.glob("*.md")])
PYTHON_SOURCES = sorted([*ROOT.glob("edge/**/*.py"), *ROOT.glob("*/dms_*/**/*.py")])
OTHER_SOURCES = [ROOT / "Makefile", *ROOT.glob("systemd/*.*"), *ROOT.glob("calibration/*/wizard/static/*")]
CONFIGURATION_PAGE = DOCS_DIRECTORY / "configuration.md"
PLACEHOLDER = "…"


def read_prose(page):
    """Return the text of `page` without its fenced code blocks."""
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{slug}-{index}" if index else slug for slug, count in counts.items() for index in range(count)}


def list_relative_links(page):
    """Return the target path and the anchor of each relative link in `page`."""
    links = map(urlsplit, re.findall(r"\]\(([^)\s]+)\)", read_prose(page)))
    return [(page.parent / link.path if link.path else page, link.fragment) for link in links if not link.scheme]


def unwrap_optional(field_type):
    if isinstance(field_type, schema.UnionType):
        return next(member for member in field_type.types if not isinstance(member, schema.NoneType))
    return field_type


def collect_fields(struct_type, prefix=""):
    """Map the dotted path of each key in `struct_type` to its field."""
    fields = {}
    for field in struct_type.fields:
        if isinstance(field_type := unwrap_optional(field.type), schema.StructType):
            fields |= collect_fields(field_type, f"{prefix}{field.name}.")
        else:
            fields[prefix + field.name] = field
    return fields


def read_reference_rows():
    """Map the dotted path of each key in the configuration reference to its row's cells."""
    rows = {}
    for section in re.split(r"^## ", read_prose(CONFIGURATION_PAGE), flags=re.MULTILINE):
        prefix = f"{match[1]}." if (match := re.match(r"`(\w+)`", section)) else ""
        for key, *cells in re.findall(r"^\| `(\w+)` \| (.+) \| (.+) \| (.+) \|$", section, re.MULTILINE):
            rows[prefix + key] = dict(zip(("default", "range", "meaning"), cells, strict=True))
    return rows


def format_default(field):
    if field.required:
        return "required"
    if isinstance(field.default, str):
        return f"`{field.default}`"
    return f"{field.default:g}" if isinstance(field.default, float) else str(field.default).lower()


def list_quoted_messages():
    """Return each code span in the first column of the troubleshooting tables."""
    cells = re.findall(r"^\| (.+?) \|", read_prose(DOCS_DIRECTORY / "troubleshooting.md"), re.MULTILINE)
    return [message for cell in cells for message in re.findall(r"`([^`]+)`", cell)]


@functools.cache
def list_source_strings():
    """Return the string literals of the Python source, without docstrings, and the lines of the other sources."""
    strings = [line for path in OTHER_SOURCES for line in path.read_text().splitlines()]
    for path in PYTHON_SOURCES:
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.JoinedStr):
                strings.append("".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values))
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                strings.append(node.value)
    return strings


CONFIG_FIELDS = collect_fields(schema.type_info(Config))
REFERENCE_ROWS = read_reference_rows()


def test_configuration_reference_lists_exactly_the_schema_keys():
    assert set(REFERENCE_ROWS) == set(CONFIG_FIELDS)


@pytest.mark.parametrize("key", CONFIG_FIELDS)
def test_configuration_reference_default_matches_schema(key):
    assert REFERENCE_ROWS[key]["default"] == format_default(CONFIG_FIELDS[key])


def test_configuration_reference_numeric_ranges_match_schema():
    for key, field in CONFIG_FIELDS.items():
        field_type = unwrap_optional(field.type)
        if isinstance(field_type, (schema.IntType, schema.FloatType)):
            bounds = re.match(r"([\d.]+)(?: to ([\d.]+))?", REFERENCE_ROWS[key]["range"])
            assert float(bounds[1]) == field_type.ge, key
            assert float(bounds[2] or bounds[1]) == field_type.le, key


def test_configuration_reference_choices_match_schema():
    for key, field in CONFIG_FIELDS.items():
        if isinstance(field_type := unwrap_optional(field.type), schema.LiteralType):
            assert set(re.findall(r"`([^`]+)`", REFERENCE_ROWS[key]["range"])) == set(field_type.values), key


def test_configuration_reference_addw_overrides_match_preset():
    (paragraph,) = [text for text in read_prose(CONFIGURATION_PAGE).split("\n\n") if "(ADDW)" in text]
    overrides = msgspec.yaml.decode("\n".join(re.findall(r"`(\w+: \w+)`", paragraph)))
    assert Rules(preset="eu-addw", **overrides) == Rules.from_values({"preset": "eu-addw"})


@pytest.mark.parametrize("page_name", ["configuration.md", "getting-started.md"])
def test_configuration_example_is_valid(page_name, tmp_path):
    (example,) = re.findall(r"```yaml\n(.*?)```", (DOCS_DIRECTORY / page_name).read_text(), re.DOTALL)
    (tmp_path / "cab.yaml").write_text(example)
    assert read_config(tmp_path / "cab.yaml").seat == "left"


def test_troubleshooting_messages_exist_in_source():
    def is_in_source(message):
        pattern = re.compile(".+".join(map(re.escape, message.split(PLACEHOLDER))).removeprefix(".+"))
        return any(map(pattern.search, list_source_strings()))

    messages = list_quoted_messages()
    assert messages
    assert [message for message in messages if not is_in_source(message)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_relative_links_resolve(page):
    broken_links = [
        f"{path.name}#{anchor}"
        for path, anchor in list_relative_links(page)
        if not path.exists() or (anchor and anchor not in list_anchors(path))
    ]
    assert broken_links == []


def test_readme_links_to_every_page():
    linked_paths = {path for path, _ in list_relative_links(ROOT / "README.md")}
    assert set(DOCS_DIRECTORY.glob("*.md")) - linked_paths == set()


def test_source_paths_named_in_pages_exist():
    paths = {path for page in PAGES for path in re.findall(r"`(\w+/[\w/]+\.py)`", read_prose(page))}
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_pages_named_in_source_exist():
    page_names = {name for text in list_source_strings() for name in re.findall(r"docs/([\w-]+\.md)", text)}
    assert page_names - {page.name for page in PAGES} == set()
