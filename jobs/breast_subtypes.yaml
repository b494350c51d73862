# PAM50 and progression as targets, in the cohort of breast.yaml, whose remarks apply here too.
# The last command validates the subtype calls in SCAN-B (GEO GSE96058), where the column of
# subtypes has another name.
#
#   dlvpm download tcga_brca_769 scanb_brca_rna
#   dlvpm run jobs/breast_subtypes.yaml --out runs/subtypes
#   scanb=${DLVPM_REFERENCE_DATA:-~/dlvpm_data}/scanb_brca_rna
#   dlvpm apply runs/subtypes --view rna=$scanb/expression.tsv.gz \
#     --clinical $scanb/samples.tsv --column pam50=pam50_subtype --out runs/scanb
views:
  rna: {path: $DLVPM_REFERENCE_DATA/tcga_brca_769/rna.tsv.gz}
  methylation: {path: $DLVPM_REFERENCE_DATA/tcga_brca_769/methylation.tsv.gz}
  mirna: {path: $DLVPM_REFERENCE_DATA/tcga_brca_769/mirna.tsv.gz}
clinical: {path: $DLVPM_REFERENCE_DATA/tcga_brca_769/clinical.tsv}
split: {test: 0.2, stratify: pam50}
targets:
  pam50: {}
  progression:
    time: PFI.time
    event: PFI
    covariates: [age_at_initial_pathologic_diagnosis, ajcc_pathologic_tumor_stage]
