"""Preranked gene set enrichment (Subramanian et al. 2005), normalised as fgsea does.

Its null is random sets of genes, so it ranks pathways, and is no test of a link to a DLV.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from dlvpm_dist.analysis.base import stacked
from dlvpm_dist.analysis.resampling import block_sizes, false_discovery_rates, require_draws
from dlvpm_dist.data.feature_names import gene_symbols, match_features
from dlvpm_dist.errors import UserError, some

GeneSets = Mapping[str, Sequence[str]]


def enrich_loci(
    loci: pd.DataFrame,
    gene_sets: GeneSets,
    min_size: int = 15,
    max_size: int = 500,
    permutations: int = 10_000,
    seed: int = 0,
) -> pd.DataFrame:
    """Run `enrich` for each DLV of one view's `find_loci` table, ranked by the signed statistic."""
    rankings = loci.pivot(index="feature", columns="dlv", values="statistic")
    pages = {
        dlv: enrich(rankings[dlv], gene_sets, min_size, max_size, permutations, seed)
        for dlv in loci["dlv"].unique()
    }
    return stacked(pages, "dlv")


def enrich(
    ranking: pd.Series,
    gene_sets: GeneSets,
    min_size: int = 15,
    max_size: int = 500,
    permutations: int = 10_000,
    seed: int = 0,
) -> pd.DataFrame:
    """Test gene sets for enrichment in a ranked list. A set's size counts ranked genes only."""
    require_draws(permutations, "permutations")
    ranking = ranking[np.isfinite(ranking)].rename(index=str)
    # Ties fall in a seeded random order: a file's own order often keeps gene families together.
    rng = np.random.default_rng(seed)
    ranking = ranking.sort_index().sample(frac=1, random_state=rng)
    ranking = ranking.sort_values(ascending=False, kind="stable")
    features = list(ranking.index)
    symbols = np.array(gene_symbols(features))
    tested = testable_sets(features, gene_sets, min_size, max_size)

    # The floor gives a set whose genes all score zero equal steps instead of 0 / 0.
    weights = np.maximum(np.abs(ranking.to_numpy(float)), 1e-30)
    null = _null_scores(weights, {len(hits) for hits in tested.values()}, permutations, rng)
    table = pd.DataFrame(
        {"gene_set": name, **_test_set(hits, weights, null[len(hits)], symbols)}
        for name, hits in tested.items()
    )
    table.insert(5, "fdr", false_discovery_rates(table["p"].to_numpy()))
    order = np.lexsort((-table["nes"].abs(), table["fdr"]))
    return table.iloc[order].reset_index(drop=True)


def testable_sets(
    features: list[str], gene_sets: GeneSets, min_size: int, max_size: int
) -> dict[str, np.ndarray]:
    """The indices in `features` of each set's genes, for the sets within the size limits."""
    members = _members(features, gene_sets)
    limit = min(max_size, len(features) - 1)
    tested = {
        name: hits for name, hits in members.items() if max(min_size, 1) <= len(hits) <= limit
    }
    if not tested:
        genes = [gene for genes in gene_sets.values() for gene in genes[:1]]
        raise UserError(
            f"No gene set has {min_size} to {max_size} of the ranked genes; the most is "
            f"{max(map(len, members.values()), default=0)}. The sets name genes such as "
            f"{some(genes)}, and the view has {some(features)}. Check that both use one kind "
            "of ID, or change the size limits."
        )
    return tested


def _members(features: list[str], sets: GeneSets) -> dict[str, np.ndarray]:
    """The sorted ranks of each set's genes."""
    symbols = gene_symbols(features)
    genes = sorted({gene for members in sets.values() for gene in members})
    rank = dict(zip(genes, match_features(genes, features).tolist(), strict=True))
    # Where several features share a symbol, the first by name stands for the gene.
    by_symbol = {symbols[at]: at for at in np.argsort(features)[::-1].tolist()}
    for gene, symbol in zip(genes, gene_symbols(genes), strict=True):
        if rank[gene] < 0:
            rank[gene] = by_symbol.get(symbol, -1)
    return {
        name: np.array(sorted({rank[gene] for gene in members} - {-1}), int)
        for name, members in sets.items()
    }


def _running_sums(hits: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The running sum just after and just before each hit. `hits` is [..., size], sorted."""
    size = hits.shape[-1]
    steps = weights.take(hits)
    steps /= steps.sum(axis=-1, keepdims=True)
    misses = (hits - np.arange(size, dtype=hits.dtype)).astype(weights.dtype)
    misses /= len(weights) - size
    after = np.cumsum(steps, axis=-1)
    after -= misses
    return after, after - steps


def _enrichment_score(after: np.ndarray, before: np.ndarray) -> np.ndarray:
    top, bottom = after.max(axis=-1), before.min(axis=-1)
    return np.where(top >= -bottom, top, bottom)


def _null_scores(
    weights: np.ndarray, sizes: set[int], permutations: int, rng: np.random.Generator
) -> dict[int, np.ndarray]:
    """Scores of random sets. One draw of the largest size serves every size, by its prefixes."""
    largest, single = max(sizes), weights.astype(np.float32)
    null: dict[int, list[np.ndarray]] = {size: [] for size in sizes}
    for count in block_sizes(permutations, largest, most_cells=150_000):
        draws = np.array(
            [rng.choice(len(weights), largest, replace=False) for _ in range(count)], np.int32
        )
        for size, scores in null.items():
            scores.append(_enrichment_score(*_running_sums(np.sort(draws[:, :size]), single)))
    return {size: np.concatenate(scores) for size, scores in null.items()}


def _test_set(
    hits: np.ndarray, weights: np.ndarray, null: np.ndarray, symbols: np.ndarray
) -> dict[str, object]:
    after, before = _running_sums(hits, weights)
    score = float(_enrichment_score(after, before))
    same_sign = np.abs(null[(null >= 0) == (score >= 0)])
    leading = hits[: after.argmax() + 1] if score >= 0 else hits[before.argmin() :][::-1]
    return {
        "size": len(hits),
        "es": score,
        "nes": score / float(same_sign.mean()) if len(same_sign) else np.nan,
        "p": ((same_sign >= abs(score) - 1e-6).sum() + 1) / (len(same_sign) + 1),
        "leading_edge": ", ".join(symbols[leading]),
    }
