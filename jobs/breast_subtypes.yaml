# PAM50 and progression as targets, in the cohort of breast.yaml, whose remarks apply here too.
#
# To validate the subtype calls in SCAN-B (GEO GSE96058), whose column has another name:
#   dlvpm run jobs/breast_subtypes.yaml --out runs/subtypes
#   dlvpm apply runs/subtypes --view rna=expression.tsv.gz --clinical samples.tsv \
#     --column pam50=pam50_subtype --out runs/scanb
views:
  rna: {path: ../../shared/data/tcga_brca_769/rna.tsv.gz}
  methylation: {path: ../../shared/data/tcga_brca_769/methylation.tsv.gz}
  mirna: {path: ../../shared/data/tcga_brca_769/mirna.tsv.gz}
clinical: {path: ../../shared/data/tcga_brca_769/clinical.tsv}
split: {test: 0.2, stratify: pam50}
targets:
  pam50: {}
  progression:
    time: PFI.time
    event: PFI
    covariates: [age_at_initial_pathologic_diagnosis, ajcc_pathologic_tumor_stage]
