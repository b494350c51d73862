import pytest

from dlvpm_dist.errors import UserError

HEADER = "Hugo_Symbol\tVariant_Classification\tMutation_Status\tTumor_Sample_Barcode\n"
CALLS = [
    "TP53\tMissense_Mutation\tSomatic\tTCGA-AA-0001-01A\n",
    "TP53\tNonsense_Mutation\tSomatic\tTCGA-AA-0001-01A\n",
    "PTEN\tFrame_Shift_Del\tSomatic\tTCGA-AA-0001-06A\n",
    "PTEN\tSilent\tSomatic\tTCGA-AA-0002-01A\n",
    "TP53\tMissense_Mutation\tGermline\tTCGA-AA-0002-01A\n",
    "PTEN\tsplice_donor_variant\t\tTCGA-AA-0003-01A\n",
    "Unknown\tIGR\t\tTCGA-AA-0003-01A\n",
]
MUTATED = {"PTEN": [0, 0, 1], "TP53": [1, 0, 0]}


def test_maf_counts_somatic_non_silent_calls_of_the_primary_tumour(write, read_matrix):
    for calls in (CALLS, CALLS[::-1]):
        matrix = read_matrix(write("#version 2.4\n" + HEADER + "".join(calls)))
        assert matrix.absent_is_zero
        assert matrix.to_frame().sort_index().to_dict("list") == MUTATED


def test_folder_of_mafs(write, tmp_path, read):
    for number, calls in enumerate([CALLS[:3], [], CALLS[3:]]):
        write(HEADER + "".join(calls), f"gdc/{number}/calls.maf")
    write("id\tfilename\n", "gdc/MANIFEST.txt")
    assert read(tmp_path / "gdc").to_dict("list") == MUTATED


def test_sequenced_sample_without_calls_is_zero(write, read):
    maf, ids = HEADER + "".join(CALLS), "TCGA-AA-0001-01\tTCGA-AA-0003\tTCGA-AA-0004"
    for found in (
        read(write(f"#Sequenced_Samples: {ids}\n{maf}")),
        read(write(maf), sequenced=write(f"stable_id: x\ncase_list_ids: {ids}\n", "cases")),
    ):
        assert found.to_dict("list") == {"PTEN": [0, 0, 1, 0], "TP53": [1, 0, 0, 0]}


def test_maf_whose_silent_calls_cannot_be_told_is_refused(write, read):
    with pytest.raises(UserError, match="'Mispelt' is not a known class"):
        read(write(HEADER + "TP53\tMispelt\t\tS1\n"))
    with pytest.raises(UserError, match="no column Variant_Classification"):
        read(write("Hugo_Symbol\tTumor_Sample_Barcode\nTP53\tS1\n"))


def star_counts(count, order=1):
    genes = [
        f"ENSG00000091831.24\tESR1\t{count}\t0\t{count / 2}\n",
        "ENSG00000141510.18\tTP53\t1\t0\t0.25\n",
    ]
    header = "gene_id\tgene_name\tunstranded\tstranded_first\ttpm_unstranded\n"
    return f"# gene-model: GENCODE v36\n{header}N_unmapped\t\t9\t9\t\n{''.join(genes[::order])}"


def test_star_counts_with_a_sample_sheet(write, tmp_path, read):
    sheet = "File ID\tFile Name\tCase ID\tSample ID\tTissue Type\n"
    for name, case, kind, count, order in [
        ("a", "C1", "Normal", 10, 1),
        ("b", "C1, C1", "Tumor", 20, 1),
        ("c", "C2", "Tumor", 30, -1),
    ]:
        write(star_counts(count, order), f"gdc/id-{name}/{name}.star_gene_counts.tsv")
        sheet += f"id-{name}\t{name}.star_gene_counts.tsv\t{case}\tS-{name}\t{kind}\n"
    found = read(tmp_path / "gdc", sample_sheet=write(sheet), values="unstranded")
    assert found["ESR1|ENSG00000091831.24"].to_dict() == {"C1": 20, "C2": 30}
    write(sheet, "gdc/gdc_sample_sheet.2024-01-01.tsv")
    assert read(tmp_path / "gdc").to_numpy().tolist() == [[10, 0.25], [15, 0.25]]
    write(star_counts(1).rpartition("ENSG")[0], "gdc/id-c/c.star_gene_counts.tsv")
    with pytest.raises(UserError, match="truncated"):
        read(tmp_path / "gdc")


def test_failed_and_disproved_calls_are_no_mutations(write, read):
    text = "Hugo_Symbol\tVariant_Classification\tMutation_Status\tFILTER\tTumor_Sample_Barcode\n"
    calls = {"A": "None\tPASS", "B": "Somatic\toxog;wga", "C": "Somatic\twga", "D": "\t."}
    text += "".join(f"{gene}\tMissense_Mutation\t{rest}\tS1\n" for gene, rest in calls.items())
    assert read(write(text)).loc["S1"].to_dict() == {"A": 0, "B": 0, "C": 1, "D": 1}


@pytest.mark.parametrize(
    ("counts", "classes"),
    [
        (1, "ITD disruptive_inframe_deletion gene_fusion feature_truncation CODON_INSERTION"),
        (1, "START_CODON_SNP DE_NOVO_START_IN_FRAME intron_variant+splice_donor_variant"),
        (0, "FIVE_PRIME_UTR THREE_PRIME_UTR FIVE_PRIME_FLANK COULD_NOT_DETERMINE LINCRNA"),
        (0, "intragenic_variant sequence_feature TF_binding_site_variant SPLICE_SITE_REGION"),
        (0, "coding_transcript_variant 5_prime_UTR_premature_start_codon_gain_variant"),
    ],
)
def test_the_classes_of_vep_snpeff_and_funcotator(counts, classes, write, read):
    calls = "".join(f"G{n}\t{name}\t\tS1\n" for n, name in enumerate(classes.split()))
    assert (read(write(HEADER + calls)) == counts).all(axis=None)


def test_a_key_maps_any_class(write, read):
    path = write(HEADER + "A\tOdd one\t\tS1\nB\tSplice_Site\t\tS1\n")
    with pytest.raises(UserError, match="variant_classes"):
        read(path)
    found = read(path, variant_classes={"odd_one": True, "Splice_Site": False})
    assert found.loc["S1"].to_dict() == {"A": 1, "B": 0}


def test_genes_outside_a_samples_panel_are_missing(write, read):
    calls = [("TP53", "S1"), ("TTN", "S2"), ("KRAS", "S3")]
    path = write(HEADER + "".join(f"{gene}\tMissense_Mutation\t\t{s}\n" for gene, s in calls))
    write("SAMPLE_ID\tmutations\nS1\tSMALL\nS2\tWXS\nS3\tUNLISTED\n", "data_gene_panel_matrix.txt")
    write("stable_id: SMALL\ngene_list:\tTP53\tKRAS\tPTEN\n", "data_gene_panel_small.txt")
    assert read(path).fillna(-1).T.to_dict("list") == {
        "S1": [0, 1, -1], "S2": [0, 0, 1], "S3": [1, -1, -1]
    }  # fmt: skip
    assert read(path, known=["PTEN"])["PTEN"].fillna(-1).tolist() == [0, 0, -1]
