"""Networks pass to and from other programs, and damaged files are refused."""

import gzip
import re
import sys
from itertools import product

import numpy as np
import pyagrum
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keyless.codebook import Codebook, Column
from keyless.core.network import Conditional, Network, Term
from keyless.errors import KeylessError
from keyless.io import bif
from keyless.io.bif import reader
from keyless.io.bif.graph import to_dot, to_networkx
from keyless.io.bif.names import column_from, property_of, safe_words

TEXT = """\
// Parents are listed against the order of their declarations.
network "a test" { property author = "x; y {z}"; }
variable a { type discrete [ 2 ] { yes, no }; property position = (1, 2); }
variable b { type discrete[3] { <5, 5-12, >=13 }; }
variable c { type discrete [ 2 ] { "on" "off" }; }
probability ( a ) { table 0.2, 0.8; }
probability ( b ) { table .333, .333, .333; /* rounded */ }
probability ( c | b, a ) { default 0.5, 0.5; (<5, no) 0.1 0.9; (>=13, yes) 1e0, 0; }
"""
AWKWARD = [
    Column("Zürich", ("(0,10]", "(0;10]", "a b"), ordered=True),
    Column("table", ("1", "-1")),
    Column("a b", ("1.5", "18-29", "default", "80+")),
    Column('A "B" // }', ("男", "女", "")),
    Column("1", ("only",)),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.bif"


def logit_network(sizes):
    """Each column depends on all before it, through one term for each."""
    random = np.random.default_rng(0)
    return Network(
        tuple(
            Conditional(
                (
                    Term((), random.random(size)),
                    *(Term((p,), random.random((sizes[p], size))) for p in range(child)),
                )
            )
            for child, size in enumerate(sizes)
        )
    )


def joint(network):
    shares = np.ones(network.sizes)
    for cell in product(*map(range, network.sizes)):
        for child, node in enumerate(network.conditionals):
            odds = np.prod([t.values[tuple(cell[p] for p in t.parents)] for t in node.terms], 0)
            shares[cell] *= odds[cell[child]] / odds.sum()
    return shares


def test_rows_defaults_comments_and_rounding(path):
    path.write_text(TEXT)
    codebook, network = bif.read(path)
    assert [c.labels for c in codebook.columns[1:]] == [("<5", "5-12", ">=13"), ("on", "off")]
    assert network.conditionals[1].terms[0].values == pytest.approx([1 / 3] * 3)
    assert network.conditionals[2].expanded()[..., 0].tolist() == [[0.5, 0.5, 1], [0.1, 0.5, 0.5]]


def test_a_whole_table_runs_through_the_child_slowest(tmp_path):
    table = 'probability ("c" "b" "a") { table .1 .2 .3 .4 .5 .6 .9 .8 .7 .6 .5 .4; }'
    text = TEXT[: TEXT.index("probability ( c")] + table
    (tmp_path / "net.bif.gz").write_bytes(gzip.compress(text.encode()))
    on = bif.read(tmp_path / "net.bif.gz")[1].conditionals[2].expanded()[..., 0]
    assert on == pytest.approx(np.array([[0.1, 0.3, 0.5], [0.2, 0.4, 0.6]]))


def test_pyagrum_gives_our_answers_and_we_read_its_file(path):
    codebook = Codebook(AWKWARD)
    network = logit_network(codebook.sizes)
    bif.write(codebook, network, path)
    theirs = pyagrum.loadBN(str(path))
    posterior = pyagrum.getPosterior(theirs, evs={3: 1}, target=0).toarray()
    truth = joint(network)[:, :, :, 1].sum(axis=(1, 2, 3))
    assert posterior == pytest.approx(truth / truth.sum(), abs=1e-6)
    pyagrum.saveBN(theirs, str(path), allowModificationWhenSaving=True)
    assert joint(bif.read(path)[1])[..., :1] == pytest.approx(joint(network), abs=1e-6)


def test_pgmpy_gives_our_answers_and_we_read_its_file(path):
    readwrite = pytest.importorskip("pgmpy.readwrite")
    codebook = Codebook(AWKWARD)
    network = logit_network(codebook.sizes)
    bif.write(codebook, network, path)
    opened = readwrite.BIFReader(str(path), include_properties=True)
    theirs = opened.get_model()
    cell = {name: opened.variable_states[name][0] for name in opened.variable_names}
    assert theirs.get_state_probability(cell) == pytest.approx(joint(network).flat[0])
    path.write_text(str(readwrite.BIFWriter(theirs)))
    back, network_back = bif.read(path)
    order = [back.names.index(name) for name in codebook.names]
    assert joint(network_back).transpose(order) == pytest.approx(joint(network))


@pytest.mark.parametrize("name", ["asia", "alarm", "insurance", "hepar2"])
def test_standard_networks_read_as_in_pyagrum(shared_data, name):
    source = shared_data / "networks" / f"{name}.bif"
    codebook, network = bif.read(source)
    theirs = pyagrum.loadBN(str(source))
    for child, node in enumerate(network.conditionals):
        family = [codebook.names[column] for column in (*node.parents, child)]
        table = theirs.cpt(family[-1]).reorganize(family[::-1]).toarray()
        assert node.expanded() == pytest.approx(table, abs=1e-6)


LABELS = st.lists(st.text(max_size=4), min_size=1, max_size=3, unique=True)


@given(st.dictionaries(st.text(max_size=4), LABELS, min_size=1, max_size=3))
def test_any_names_and_labels_come_back_and_open_in_pyagrum(tmp_path_factory, columns):
    path = tmp_path_factory.getbasetemp() / "labels.bif"
    codebook = Codebook([Column(name, tuple(labels)) for name, labels in columns.items()])
    network = logit_network(codebook.sizes)
    bif.write(codebook, network, path)
    back, network_back = bif.read(path)
    assert {column.name: list(column.labels) for column in back.columns} == columns
    assert joint(network_back) == pytest.approx(joint(network), rel=1e-12)
    assert pyagrum.loadBN(str(path)).size() == len(columns)


def test_states_edited_elsewhere_outrank_the_stored_labels(path):
    bif.write(Codebook([Column("x", ("a b", "c d"))]), logit_network([2]), path)
    path.write_text(path.read_text().replace("a_b, c_d", "c_d, a_b"))
    assert bif.read(path)[0].columns[0].labels == ("c_d", "a_b")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (TEXT, "", "no variables"),
        ("variable b", "varible b", "line 4 should have"),
        ("1e0, 0; }", "1e0, 0;", "should have a ';'"),
        ("discrete[3]", "continuous", "needs one line"),
        ("[3]", "[4]", "declares 4 states but lists 3"),
        ("[3]", "[40000]", "may have 1 to"),
        ("yes, no }", "yes, yes }", "'yes' comes twice"),
        ("variable b", "variable a", "'a' comes twice"),
        ("probability ( b )", "probability ( a )", "table of 'a' comes twice"),
        ("probability ( a ) { table 0.2, 0.8; }", "", "no probabilities for 'a'"),
        ("| b, a", "| b, z", "'z', which is not declared"),
        ("| b, a", "| b, b", "'b' comes twice"),
        ("( a ) { table", "( a | c ) { default", "cycle"),
        ("(<5, no)", "(<5, maybe)", "not states of its parents"),
        ("(<5, no)", "(>=13, yes)", "a second time"),
        ("default 0.5, 0.5;", "", "given '<5', 'yes' are missing"),
        ("default 0.5", "fallback 0.5", "stray"),
        ("0.2, 0.8", "0.2, 0.6", "sum to 0.8"),
        ("0.2, 0.8", "-0.2, 1.2", "2 probabilities belong"),
        ("0.2, 0.8", "nan, 1", "2 probabilities belong"),
        ("0.2, 0.8", "1", "2 probabilities belong"),
    ],
    ids=lambda value: value[:20],
)
def test_each_fault_is_named(path, old, new, message):
    path.write_text(TEXT.replace(old, new))
    with pytest.raises(KeylessError, match=message):
        bif.read(path)


@settings(max_examples=300)
@given(st.integers(0, len(TEXT)), st.integers(0, 30), st.text('{}();,|"/*09.- a\n', max_size=3))
def test_a_damaged_file_is_refused_or_is_still_a_network(tmp_path_factory, at, cut, insert):
    path = tmp_path_factory.getbasetemp() / "damaged.bif"
    path.write_text(TEXT[:at] + insert + TEXT[at + cut :])
    try:
        codebook, network = bif.read(path)
    except KeylessError as refusal:
        assert "damaged.bif" in str(refusal)
    else:
        assert codebook.sizes == network.sizes
        assert joint(network).sum() == pytest.approx(1)


def test_files_that_are_not_bif(path, monkeypatch):
    with pytest.raises(KeylessError, match="No such file"):
        bif.read(path)
    path.write_bytes(b"\xff" * 200)
    with pytest.raises(KeylessError, match="not UTF-8"):
        bif.read(path)
    monkeypatch.setattr(reader, "MOST_BYTES", 100)
    with pytest.raises(KeylessError, match="over the limit"):
        bif.read(path)


@pytest.mark.parametrize(("parents", "message"), [(40, "limit is 5,000,000"), (70, "more parents")])
def test_a_small_file_cannot_ask_for_a_vast_table(path, parents, message):
    names = [f"v{place}" for place in range(parents + 1)]
    text = "".join(f"variable {name} {{ type discrete [2] {{a, b}}; }}" for name in names)
    text += "".join(f"probability ({name}) {{ table .5 .5; }}" for name in names[1:])
    path.write_text(text + f"probability (v0 | {', '.join(names[1:])}) {{ default .5 .5; }}")
    with pytest.raises(KeylessError, match=message):
        bif.read(path)


def test_a_network_too_large_to_expand_is_refused_with_its_size(path):
    codebook = Codebook([Column(f"v{place}", tuple("abcdefghij")) for place in range(12)])
    with pytest.raises(KeylessError, match="'v11' alone 1,000,000,000,000"):
        bif.write(codebook, logit_network(codebook.sizes), path)
    assert not path.exists()


def test_graphs(monkeypatch):
    codebook = Codebook([Column('a "b"\\', ("x", "y")), Column("c", ("u", "v"))])
    network = logit_network(codebook.sizes)
    assert '  "a \\"b\\"\\\\" -> "c";\n' in to_dot(codebook, network)
    graph = to_networkx(codebook, network)
    assert list(graph.edges) == [('a "b"\\', "c")]
    assert graph.nodes["c"]["labels"] == ("u", "v")
    monkeypatch.setitem(sys.modules, "networkx", None)
    with pytest.raises(KeylessError, match="pip install networkx"):
        to_networkx(codebook, network)


def test_names_hold_nothing_that_pgmpy_or_bnlearn_would_misread():
    names = ["a.b", "a-b", "table2", "my_variable", "probability_of", "property_tax", "defaulted"]
    for word in safe_words(names):
        assert re.fullmatch(r"\w+", word, re.ASCII)
        assert not re.search("table|variable|probability|property|default", word)


def test_real_labels_come_back_from_states_as_the_first_release_spelt_them():
    column = Column("age", ("18-29", "1.5", "table"))
    assert (
        column_from(property_of(column), "age", ["_18-29", "_1.5", "_table"]).labels
        == column.labels
    )
