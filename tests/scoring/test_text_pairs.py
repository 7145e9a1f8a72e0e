"""`similarity` and `ranking`, from a device's files."""

import json
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, softmax
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import average_precision_score, ndcg_score

from support import sequences
from support.files import write_tree
from support.scenarios.text_pairs import SCENARIOS, TOKENS, WIDTH, export_pairs, labelled_pairs
from support.scoring import refusal, score, write_results
from tensormill.core.tables import read_table
from tensormill.scoring.tasks.ranking import _guessed_map

LABELS = [label for _, _, label in labelled_pairs("similarity")]
SIMILARITY = {"task": "similarity", "allow_chance": True}
RANKING = {"task": "ranking", "allow_chance": True}


def write(tensors, arrays, form="npy", folder="npu"):
    by_stem = dict(zip((sample.stem for sample in tensors.samples), arrays, strict=True))

    def outputs(sample, _):
        values = by_stem[sample.stem]
        return None if values is None else [np.atleast_1d(np.float32(values))]

    write_results(tensors, outputs, form, folder)


def export_for_model(
    pooling="mean", more=(), settings=None, task="similarity", include_prompt=True, **recipe
):
    """With the tokenizer and the sentence-transformers files of a made-up embedder."""
    kinds = ["Transformer", "Pooling", *more]
    files = {
        "config.json": {"model_type": "bert", "architectures": ["BertModel"]},
        "modules.json": [{"path": f"{n}_{kind}", "type": kind} for n, kind in enumerate(kinds)],
        "1_Pooling/config.json": {
            "embedding_dimension": WIDTH,
            "pooling_mode": pooling,
            "include_prompt": include_prompt,
        },
        "config_sentence_transformers.json": settings or {},
    }
    write_tree("model", {name: json.dumps(value).encode() for name, value in files.items()})
    Path("model/vocab.txt").write_text("\n".join(sequences.VOCABULARY))
    export_pairs(labelled_pairs(task))  # for its file
    recipe = {"huggingface": "model", "length": TOKENS, **recipe}
    return sequences.export("texts", "pairs.tsv", recipe, {"text": [1, 2], "label": 3})


def token_vectors(tensors, padding=0.0, width=WIDTH):
    """For each row its table, and the real rows of that."""
    tables = np.random.default_rng(0).normal(size=(len(tensors.samples), TOKENS, width))
    masks = np.array(sequences.values(tensors, "attention_mask")) == 1
    tables[~masks] = padding
    return tables, [table[mask] for table, mask in zip(tables, masks, strict=True)]


def cosines(vectors):
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors[::2] * vectors[1::2]).sum(axis=1)


def correlations(found):
    return pytest.approx([found["spearman"], found["pearson"]], abs=1e-5)


def expected_correlations(scores):
    return [spearmanr(LABELS, scores).statistic, pearsonr(LABELS, scores).statistic]


POOLINGS = {
    "mean": lambda rows: rows.sum(axis=0) / len(rows),
    "cls": lambda rows: rows[0],
    "lasttoken": lambda rows: rows[-1],
    "max": lambda rows: rows.max(axis=0),
    "weightedmean": lambda rows: sum(place * row for place, row in enumerate(rows, 1)),
}


@pytest.mark.parametrize(
    ("pooling", "side"),
    [(name, "left") for name in POOLINGS] + [("mean", "right"), ("lasttoken", "right")],
)
def test_the_real_tokens_are_pooled_as_the_recipes_model_says(cli, pooling, side):
    tensors = export_for_model(pooling, pad_side=side)
    tables, real = token_vectors(tensors, padding=50)
    write(tensors, tables, "bin")
    found = score(cli, **SIMILARITY)
    assert found["settings"]["pooling"] == pooling
    pooled = np.array(list(map(POOLINGS[pooling], real)))
    assert expected_correlations(cosines(pooled)) == correlations(found)


@pytest.mark.parametrize(("padding", "form"), [(np.nan, "bin"), (1e30, "bin"), (np.inf, "npy")])
def test_a_device_agrees_with_pooled_vectors_whatever_its_padding_holds(cli, padding, form):
    tensors = export_for_model()
    tables, real = token_vectors(tensors, padding)
    write(tensors, tables, form)
    write(tensors, [7 * rows.mean(axis=0) for rows in real], form, "cpu")
    against = score(cli, **SIMILARITY, against="cpu")["against"]
    assert (against["difference"], list(against["outputs"])) == (0, ["embedding"])
    assert against["max_error"] < 1e-6


@pytest.mark.parametrize("padding", [0, 50, np.nan])
def test_raw_files_with_the_channels_first(cli, padding):
    tensors = export_for_model()
    tables, _ = token_vectors(tensors, padding)
    tables += np.random.default_rng(1).normal(size=(len(tables), 1, WIDTH))  # what a text is about
    found = []
    for arranged in (tables, tables.transpose(0, 2, 1)):
        write(tensors, arranged, "bin")
        found.append(score(cli, **SIMILARITY))
    assert "transposed" in found[1]["assumed"][0]
    assert found[0]["pearson"] == found[1]["pearson"]


def test_nan_at_a_real_token_is_refused(cli):
    tensors = export_for_model()
    tables, _ = token_vectors(tensors)
    tables[3, 1, 5] = np.nan
    write(tensors, tables)
    assert "NaN" in refusal(cli, **SIMILARITY)


def test_the_models_similarity_and_its_joined_poolings(cli):
    modes = ["mean_sqrt_len_tokens", "cls"]
    settings = {"similarity_fn_name": "manhattan", "truncate_dim": WIDTH + 8}
    tensors = export_for_model(modes, ["Normalize"], settings)
    tables, real = token_vectors(tensors)
    write(tensors, tables)
    joined = np.array([[*rows.sum(axis=0) / len(rows) ** 0.5, *rows[0]] for rows in real])
    vectors = (joined / np.linalg.norm(joined, axis=1, keepdims=True))[:, : WIDTH + 8]
    distances = np.abs(vectors[::2] - vectors[1::2]).sum(axis=1)
    assert expected_correlations(-distances) == correlations(score(cli, **SIMILARITY))


def test_a_dense_module_is_never_left_out(cli):
    tensors = export_for_model(more=["Dense"])
    tables, _ = token_vectors(tensors)
    write(tensors, tables)
    assert "lists Dense" in refusal(cli, **SIMILARITY)
    assert "lists Dense" in refusal(cli, **SIMILARITY, pooling="cls")
    write(tensors, tables[:, 1, :64])
    assert "been through the model's Dense" in score(cli, **SIMILARITY)["assumed"][-1]


def test_a_prefix_that_the_model_does_not_pool_is_refused(cli):
    tensors = export_for_model(include_prompt=False, prefix="what ")
    write(tensors, token_vectors(tensors)[0])
    assert "out of the pooling" in refusal(cli, **SIMILARITY)


def test_pooling_is_never_guessed(cli):
    tensors = export_pairs(labelled_pairs("similarity"), pairs="separate")
    write(tensors, token_vectors(tensors)[0])
    assert "Set `pooling`" in refusal(cli, **SIMILARITY)
    tensors = export_for_model()
    write(tensors, token_vectors(tensors, width=80)[0])
    assert "not the model of the recipe" in refusal(cli, **SIMILARITY)
    assert score(cli, **SIMILARITY, pooling="cls")["settings"]["pooling"] == "cls"


def test_a_models_search_prompts_are_not_forgotten(cli):
    settings = {"prompts": {"query": "who ", "passage": "what "}}
    tensors = export_for_model(settings=settings, task="ranking")
    write(tensors, token_vectors(tensors)[0])
    assert '`prefix: ["who ", "what "]`' in refusal(cli, **RANKING)
    for prefix in (["who ", "what "], ""):
        tensors = export_for_model(settings=settings, task="ranking", prefix=prefix)
        write(tensors, token_vectors(tensors, padding=len(prefix) + 1)[0])
        assert score(cli, **RANKING)["count"] == 6


@pytest.mark.parametrize("form", ["bin", "npy"])
@pytest.mark.parametrize(
    ("pairs", "shape", "remedy"),
    [
        ("together", (TOKENS, WIDTH), "`pairs: separate`"),
        ("together", (WIDTH,), "`pairs: separate`"),
        ("together", (3,), "`task: classification`"),
        ("separate", (1,), "`pairs: together`"),
    ],
)
def test_a_model_of_the_other_kind(cli, pairs, shape, remedy, form):
    tensors = export_pairs(labelled_pairs("similarity"), pairs=pairs)
    write(tensors, np.random.default_rng(0).normal(size=(len(tensors.samples), *shape)), form)
    assert remedy in refusal(cli, **SIMILARITY)


def test_separate_pairs_are_not_taken_for_a_classifiers(cli):
    tensors = export_pairs(labelled_pairs("similarity"), pairs="separate")
    write(tensors, np.ones((len(tensors.samples), WIDTH)))
    assert "Set `task` to similarity or ranking" in refusal(cli)


def test_single_texts_are_refused(cli):
    tensors = export_pairs(labelled_pairs("similarity"), {"text": "first"})
    write(tensors, LABELS)
    assert "two columns" in refusal(cli, **SIMILARITY)


def test_pearson_of_a_cross_encoder(cli):
    tensors = export_pairs(labelled_pairs("similarity"))
    noisy = LABELS + np.random.default_rng(0).normal(0, 0.2, len(LABELS))
    logits = 3 * noisy - 6
    for outputs, keys, values in [
        (noisy, {}, noisy),
        (logits, {}, expit(logits)),
        (expit(logits), {}, expit(logits)),
        (logits, {"sigmoid": False}, logits),
        (np.column_stack([noisy, noisy + logits]), {}, expit(logits)),
    ]:
        write(tensors, outputs)
        assert expected_correlations(values) == correlations(score(cli, **SIMILARITY, **keys))


@pytest.mark.parametrize("arrange", [np.asarray, softmax])
def test_two_classes_do_not_tie_where_a_softmax_saturates(cli, arrange):
    rows = list(labelled_pairs("ranking"))
    logits = [[-n / 9, 30 + 5 * label - n / 9] for n, (_, _, label) in enumerate(rows)]
    write(export_pairs(rows), list(map(arrange, logits)))
    assert score(cli, **RANKING)["mrr"] == 1


@pytest.mark.parametrize("keys", [{}, {"cutoff": 2}, {"min_grade": 2}])
def test_graded_queries_in_any_order_measure_as_in_scikit_learn(cli, keys):
    rng = np.random.default_rng(1)
    queries, grades, scores = (
        rng.integers(9, size=50),
        rng.integers(4, size=50),
        rng.normal(size=50),
    )
    queries[:18] = np.arange(18) % 9  # scikit-learn needs two candidates
    grades[queries == 0] = 0
    rows = [(f"w{query}", f"w{n}", grades[n]) for n, query in enumerate(queries)]
    write(export_pairs(rows), scores)
    found = score(cli, **RANKING, **keys)
    measures = []
    for own in (queries == query for query in set(queries)):
        relevant = grades[own] >= keys.get("min_grade", 1)
        if relevant.any():
            rank = 1 + (scores[own] > scores[own][relevant].max()).sum()
            mrr = (rank <= keys.get("cutoff", rank)) / rank
            ndcg = ndcg_score([grades[own]], [scores[own]], k=keys.get("cutoff"))
            measures.append([mrr, average_precision_score(relevant, scores[own]), ndcg])
    assert [found["mrr"], found["map"], found["ndcg"]] == pytest.approx(np.mean(measures, axis=0))
    assert (found["count"], found["queries_without_relevant"]) == (len(measures), 9 - len(measures))
    assert "with no relevant candidate" in found["notes"][0]
    assert not found["partial"]


def test_equal_scores_get_the_worst_order_and_fail(cli):
    tensors = export_pairs([(f"w{n // 3}", f"w{n}", int(n % 3 == 0)) for n in range(18)])
    write(tensors, [2.5] * 18)
    found = score(cli, **RANKING)
    assert [found["mrr"], found["map"], found["ndcg"]] == pytest.approx([1 / 3, 1 / 3, 0.5])
    assert "all alike" in refusal(cli, task="ranking")
    write(export_pairs(labelled_pairs("similarity")), [1.5] * 18)
    assert correlations(score(cli, **SIMILARITY)) == [0, 0]


@pytest.mark.parametrize(("count", "relevant"), [(2, 1), (5, 1), (5, 3), (4, 4)])
def test_guessing_is_the_mean_over_all_orders(count, relevant):
    orders = set(permutations([1] * relevant + [0] * (count - relevant)))
    mean = np.mean([average_precision_score(order, range(count)) for order in orders])
    assert _guessed_map(count, relevant) == pytest.approx(mean)


def test_named_labels(cli):
    def export_named(*names):
        tensors = export_pairs([(a, b, names[label]) for a, b, label in labelled_pairs("ranking")])
        write(tensors, [label + n / 99 for n, (*_, label) in enumerate(labelled_pairs("ranking"))])

    export_named("not_duplicate", "duplicate")  # numbered the other way round
    assert score(cli, **RANKING)["mrr"] == 1
    export_named("off", "exact")
    assert "In `grades`" in refusal(cli, **RANKING)
    assert "Spell them so" in refusal(cli, **RANKING, grades={"Off": 0, "exact": 1})
    assert score(cli, **RANKING, grades={"off": 0, "exact": 1})["mrr"] == 1
    export_named(1, 2)
    assert "Set `min_grade`" in refusal(cli, **RANKING)
    assert score(cli, **RANKING, min_grade=2)["mrr"] == 1


def test_group_keeps_queries_with_the_same_text_apart(cli):
    lines = [f"{n // 2}\twho\tw{n}\t{n % 2}\n" for n in range(4)]
    Path("a.tsv").write_text("id\tq\tc\tlabel\n" + "".join(lines))
    for keys, count in (({}, 1), ({"group": "id"}, 2)):
        write(sequences.export_texts("a.tsv", {"text": ["q", "c"], **keys}), [1, 2, 3, 4])
        assert score(cli, **RANKING)["count"] == count
    ranks = [(row["query"], row["source"]) for row in read_table(Path("score/ranking.tsv"))]
    assert ranks == [("0", "000001"), ("0", "000000"), ("1", "000003"), ("1", "000002")]


def test_a_query_that_lacks_a_result_is_left_out_whole(cli):
    write(export_pairs(labelled_pairs("ranking")), [1, None, *range(2, 18)])
    assert "missing" in refusal(cli, **RANKING)
    found = score(cli, **RANKING, partial=True)
    assert (found["count"], found["left_out"], found["partial"]) == (5, 1, True)


def test_queries_are_the_units_of_a_comparison(cli):
    tensors = export_pairs(labelled_pairs("ranking"))
    sound = [8 * label - 4 + n / 99 for n, (*_, label) in enumerate(labelled_pairs("ranking"))]
    write(tensors, sound, folder="cpu")
    write(tensors, [-9, *sound[1:]])
    said = cli("score", "out", "npu", "--task=ranking", "--against=cpu")
    assert "of 6 queries" in said
    assert "mrr -0.1111 (95% interval" in said
    assert "1 of 6 answers changed" in said


@pytest.mark.parametrize("task", ["similarity", "ranking"])
def test_pairs_with_no_labels_show_their_scores_and_compare(cli, task):
    scenario = SCENARIOS["similarity/sentences/tokens"](cli, 0)
    for folder in ("cpu", "npu"):
        write_results(scenario.export, scenario.outputs, "npy", folder)
    export_pairs(labelled_pairs("similarity"), {"label": "none"}, pairs="separate")
    found = score(cli, task=task, pooling="mean", against="cpu")
    assert (found["has_truth"], found["cosine_min"]) == (False, pytest.approx(1))
    answers = [float(row["answer"]) for row in read_table(Path("score/predictions.tsv"))]
    assert answers == pytest.approx([label / 2.5 - 0.9 for label in LABELS], abs=1e-5)
