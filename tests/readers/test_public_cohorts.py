"""Real downloads, against the sizes that their sources state."""

import numpy as np
import pandas as pd
import pytest

from dlvpm_dist.config.inputs import MatrixInput, TableInput
from dlvpm_dist.data.feature_names import match_features
from dlvpm_dist.readers import read_cells, read_cohort, read_table

FIXTURE, METABRIC = "cbioportal_importer_fixture", "cbioportal_metabric"
MATRICES = {
    f"{FIXTURE}/data_expression_median.txt": (526, 6),
    f"{FIXTURE}/data_expression_median_Zscores.txt": (526, 5),
    f"{FIXTURE}/data_methylation_hm27.txt": (311, 8),
    f"{FIXTURE}/data_cna_log2.txt": (778, 7),
    f"{FIXTURE}/data_cna_discrete.txt": (788, 8),
    f"{METABRIC}/data_mutations_extended.txt": (2509, 173),  # 2,369 with calls, 140 without
    "depmap/OmicsExpressionProteinCodingGenesTPMLogp1.csv": (55, 106),
    "depmap/OmicsCNGene.csv": (58, 898),
    "depmap/chronos_combined_score.csv": (10, 10),  # the eleventh row is empty
    "gct_leukemia/Leukemia_hgu95av2.trim.gct": (48, 9020),
    "gdc_star_counts/test_set_1.final.tsv.gz": (1, 96),
    "scanb_brca_rna/expression.tsv.gz": (400, 10_000),
    "single_cell/10x_pbmc68k_reduced.h5ad": (700, 765),
    "single_cell/wu2020_200_v0_6.h5ad": (200, 3000),
    "tcga_brca_769/rna.tsv.gz": (769, 6000),
    "tcga_brca_769/methylation.tsv.gz": (769, 6000),
    "tcga_brca_769/mirna.tsv.gz": (769, 503),
    "tcga_brca_769/snv.tsv.gz": (653, 786),
}
TABLES = {
    "cbioportal_cptac_brca/data_clinical_patient.txt": (122, 23),
    f"{FIXTURE}/data_clinical_patients.txt": (841, 4),
    f"{METABRIC}/data_clinical_patient.txt": (2509, 19),
    f"{METABRIC}/data_clinical_sample.txt": (2509, 9),
    f"{METABRIC}/later_release/data_clinical_patient.txt": (2509, 20),
    f"{METABRIC}/later_release/data_clinical_patient_resaved_with_commas.txt": (2509, 23),
    "depmap/Model.csv": (1959, 42),
    "scanb_brca_rna/samples.tsv": (400, 11),
    "tcga_brca_769/clinical.tsv": (769, 12),
    "tcga_cdr/tcga_cdr.tsv.gz": (11_160, 32),
}


@pytest.mark.parametrize("file", MATRICES)
def test_matrix_shape(file, reference_data, read):
    assert read(reference_data / file).shape == MATRICES[file]


@pytest.mark.parametrize("file", TABLES)
def test_table_shape_without_its_id_column(file, reference_data):
    assert read_table(TableInput(path=str(reference_data / file))).shape == TABLES[file]


@pytest.mark.parametrize(
    ("file", "calls", "samples"),
    [
        ("cbioportal_cptac_brca/data_mutations.maf", (29_643, 15), 122),
        (f"{FIXTURE}/data_mutations_extended.maf", (36, 168), 20),
        ("depmap/OmicsSomaticMutations.csv", (99, 7), 54),
    ],
)
def test_mutation_calls(file, calls, samples, reference_data, read):
    assert read_cells(str(reference_data / file)).shape == calls
    assert len(read(reference_data / file)) == samples


def test_values_equal_pandas(reference_data, read, assert_same):
    path = reference_data / "depmap/OmicsCNGene.csv"
    expected = pd.read_csv(path, index_col=0, float_precision="round_trip")
    assert_same(read(path), expected.astype(np.float32))


def test_breast_maf_gives_the_cohorts_mutation_table(reference_data, read, assert_same):
    found = read(reference_data / "tcga_brca_769/mutations.maf.gz")
    expected = read(reference_data / "tcga_brca_769/snv.tsv.gz")
    assert (len(found), found.any(axis=1).sum()) == (977, 974)
    # The table leaves out two rare classes that change the protein, each seen once.
    expected.loc["TCGA-EW-A1OX", "GATA3"] += 1  # Stop_Codon_Ins
    expected.loc["TCGA-D8-A1XQ", "SRGAP2"] += 1  # De_novo_Start_OutOfFrame
    assert_same(found.loc[expected.index, expected.columns], expected)


def test_acc_reads_alike_from_tables_and_mudata(reference_data, assert_same):
    folder = reference_data / "tcga_acc_mini"
    files = {
        "rna": ("RNASeq2GeneNorm", (79, 198)),
        "mirna": ("miRNASeqGene", (80, 471)),
        "cnv": ("gistict", (90, 198)),
        "protein": ("RPPAArray", (46, 33)),
        "snv": ("Mutations", (90, 97)),
    }
    h5mu, sheet = str(folder / "miniACC.h5mu"), str(folder / "sample_map.tsv.gz")
    packed = read_cohort({name: MatrixInput(path=h5mu) for name in files}, TableInput(path=h5mu))
    for keys in ({}, {"sample_sheet": sheet}):
        views = {n: MatrixInput(path=f"{folder}/{f}.tsv.gz", **keys) for n, (f, _) in files.items()}
        tables = read_cohort(views, TableInput(path=str(folder / "clinical.tsv.gz")))
        for name, (_, shape) in files.items():
            assert tables.views[name].shape == shape
            assert_same(tables.views[name].to_frame(), packed.views[name].to_frame())
        assert_same(tables.clinical[packed.clinical.columns], packed.clinical)
    patients = [set(matrix.samples) for matrix in tables.views.values()]
    assert (len(set.union(*patients)), len(set.intersection(*patients))) == (92, 43)


def test_workbook_equals_its_text_export(reference_data, assert_same):
    folder = reference_data / "tcga_cdr"
    book = TableInput(path=str(folder / "TCGA-CDR-SupplementalTableS1.xlsx"), sheet="TCGA-CDR")
    assert_same(read_table(book), read_table(TableInput(path=str(folder / "tcga_cdr.tsv.gz"))))


def test_new_cohorts_share_the_stated_genes(reference_data, read_matrix):
    genes = read_matrix(reference_data / "tcga_brca_769/rna.tsv.gz").features
    for file, samples, shared in [
        ("scanb_brca_rna/expression.tsv.gz", 400, 3377),
        (f"{METABRIC}/expression_subset/METABRIC_RNA_Mutation_first237.csv", 237, 159),
        ("single_cell/10x_pbmc68k_reduced.h5ad", 700, 184),
        ("single_cell/wu2020_200_v0_6.h5ad", 200, 1015),
    ]:
        matrix = read_matrix(reference_data / file, known=genes)
        assert (matrix.shape[0], (match_features(genes, matrix.features) >= 0).sum()) == (
            samples,
            shared,
        )
