# The cohort of acc.yaml as one MuData file. Each view reads the modality of its own name, and the
# clinical table is the file's `obs`. This needs the `anndata` extra.
#
#   dlvpm download tcga_acc_mini
#   dlvpm run jobs/acc_h5mu.yaml --out runs/acc_h5mu
views:
  rna: {path: &cohort $DLVPM_REFERENCE_DATA/tcga_acc_mini/miniACC.h5mu, log: true}
  mirna: {path: *cohort, log: true}
  cnv: {path: *cohort}
  protein: {path: *cohort}
  snv: {path: *cohort}
clinical: {path: *cohort}
model: {n_dlvs: 2}
cross_validation: {folds: 5, repeats: 2}
