import pytest

from edge import DmsError
from edge.fileio.readers import read_yaml


def test_read_yaml_oversized_file_raises(tmp_path):
    (tmp_path / "big.yaml").write_bytes(b"#" * (2 << 20))
    with pytest.raises(DmsError, match="limit of 1 MB"):
        read_yaml(tmp_path / "big.yaml")


@pytest.mark.parametrize("alias_template", ["[{0}, {0}, {0}]", "{{<<: [{0}, {0}, {0}]}}"], ids=["lists", "merges"])
def test_read_yaml_aliases_raise_only_above_expansion_limit(tmp_path, alias_template):
    def read_nested_aliases(depth):
        lines = ["a0: &a0 {k: 1}", *(f"a{n}: &a{n} {alias_template.format(f'*a{n - 1}')}" for n in range(1, depth))]
        (tmp_path / "a.yaml").write_text("\n".join(lines))
        return read_yaml(tmp_path / "a.yaml")

    assert len(read_nested_aliases(4)) == 4
    with pytest.raises(DmsError, match="aliases expand"):
        read_nested_aliases(60)


@pytest.mark.parametrize("value", ["!!bool x", '!!int ""', "!!timestamp x"])
def test_read_yaml_value_invalid_for_its_tag_raises(tmp_path, value):
    (tmp_path / "a.yaml").write_text(f"a: {value}")
    with pytest.raises(DmsError, match="not valid YAML"):
        read_yaml(tmp_path / "a.yaml")
