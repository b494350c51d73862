# TCGA adrenocortical carcinoma (Zheng et al., Cancer Cell 2016): 92 patients, of whom only 43
# have all five views. The tables are miniACC from Bioconductor's MultiAssayExperiment, with
# features in rows and aliquot barcodes that differ between views. acc_h5mu.yaml gives the same
# result from one MuData file. No gene is mutated in two patients, so snv cannot generalise here.
#
#   dlvpm download tcga_acc_mini
#   dlvpm run jobs/acc.yaml --out runs/acc
views:
  rna: {path: $DLVPM_REFERENCE_DATA/tcga_acc_mini/RNASeq2GeneNorm.tsv.gz, log: true}
  mirna: {path: $DLVPM_REFERENCE_DATA/tcga_acc_mini/miRNASeqGene.tsv.gz, log: true}
  cnv: {path: $DLVPM_REFERENCE_DATA/tcga_acc_mini/gistict.tsv.gz}
  protein: {path: $DLVPM_REFERENCE_DATA/tcga_acc_mini/RPPAArray.tsv.gz}
  snv: {path: $DLVPM_REFERENCE_DATA/tcga_acc_mini/Mutations.tsv.gz}
clinical: {path: $DLVPM_REFERENCE_DATA/tcga_acc_mini/clinical.tsv.gz}
model: {n_dlvs: 2}
# A test set of 18 patients says little, so every patient is also tested in turn.
cross_validation: {folds: 5, repeats: 2}
